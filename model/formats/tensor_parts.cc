// The tensors in which quantisers keep a matrix M.weight, of R rows and C
// columns. G is the number of scales in a row.
//
//   FP8         M.weight F8_E4M3, and M.weight_scale_inv, M.weight_scale or
//               M.scale, for the whole, each row, or each block
//   INT8        M.weight I8, and M.weight_scale
//   MXFP4       M.weight_blocks and M.weight_scales, or as NVFP4 with E8M0
//               scales, or M.weight I8 [R, C / 2] and M.scale
//   NVFP4       M.weight or M.weight_packed U8 [R, C / 2]; M.weight_scale;
//               M.weight_scale_2, or M.weight_global_scale, which divides
//   INT4, INT8  M.weight_packed I32 [R, C / 8 or C / 4]; M.weight_scale; any
//               M.weight_zero_point [R / 8, G]
//   GPTQ, AWQ   M.qweight [C / 8 or C / 4, R] or [C, R / 8]; M.scales [G, R];
//               M.qzeros [G, R / 8]

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/round.h"
#include "model/formats/tensor_table.h"

namespace amoeba {
namespace {

using Codes = QuantParts::Codes;
using Scales = QuantParts::Scales;

// In the order of `Scales`, and then another name for the last.
constexpr std::string_view kScaleTypes[] = {"F32",     "F16",     "BF16",
                                            "F8_E4M3", "F8_E8M0", "U8"};
constexpr auto kFloatScales = std::span(kScaleTypes).first<3>();
constexpr auto kByteScales = std::span(kScaleTypes).last<3>();

// These round inputs, keys or values, which stay finer here, or repeat what the
// config says.
constexpr const char* kUnusedParts[] = {
    ".activation_scale", "_activation_scale",
    ".input_scale",      ".input_global_scale",
    ".input_zero_point", ".output_scale",
    ".k_scale",          ".v_scale",
    ".weight_shape",     ".g_idx"};

std::array<std::string_view, 1> Only(std::string_view type) { return {type}; }

std::string_view ModuleOf(std::string_view name) {
  return absl::StripSuffix(name, ".weight");
}

}  // namespace

// Takes the parts of one stack of matrices.
class TensorTable::PartFinder {
 public:
  PartFinder(TensorTable& table, std::string_view name, int count, int rows,
             int cols)
      : table_(table),
        name_(name),
        module_(ModuleOf(name)),
        count_(count),
        rows_(rows),
        cols_(cols) {}

  absl::StatusOr<WeightRef> Take() {
    ABSL_RETURN_IF_ERROR(TakeParts());
    for (const char* part : kUnusedParts) Ignore(module_ + part);
    const MatrixShape shape = {parts_.JoinedType(cols_), rows_, cols_};
    return WeightRef{
        .file = parts_.values.file,
        .offset = parts_.values.offset,
        .shape = shape,
        .view = std::make_shared<WeightView>(WeightView{shape, parts_})};
  }

 private:
  absl::Status TakeParts() {
    if (Find(name_ + "_blocks") != nullptr) return TakeMxfp4Blocks();
    if (Find(module_ + ".qweight") != nullptr) return TakeByInputs();
    const std::string name = Find(name_) != nullptr ? name_ : name_ + "_packed";
    const StoredTensor& values = Find(name)->tensor;
    const auto has_cols = [&](int cols) {
      return !values.dims.empty() && std::cmp_equal(values.dims.back(), cols);
    };
    if (values.type == "NVFP4") return TakeGgufFp4();
    if (values.type == "F8_E4M3") return TakeFp8();
    if (values.type == "I8" && has_cols(cols_)) {
      ABSL_RETURN_IF_ERROR(TakeValues(Codes::kInt8, name, "I8", 1));
      return TakeScales(name_ + "_scale", kFloatScales);
    }
    if (values.type != "I32")
      return TakeFp4(name, values.type == "I8" ? "I8" : "U8");
    const bool wide = has_cols(CeilDiv(cols_, 4));
    ABSL_RETURN_IF_ERROR(TakeValues(wide ? Codes::kUint8 : Codes::kInt4, name,
                                    "I32", wide ? 4 : 8));
    ABSL_RETURN_IF_ERROR(TakeScales(name_ + "_scale", kFloatScales));
    const std::string zeros = name_ + "_zero_point";
    if (wide || Find(zeros) == nullptr) return absl::OkStatus();
    return TakePlane(zeros, Only("I32"), {count_, CeilDiv(rows_, 8), groups()},
                     8, parts_.zeros);
  }

  absl::Status TakeFp8() {
    ABSL_RETURN_IF_ERROR(TakeValues(Codes::kFp8, name_, "F8_E4M3", 1));
    if (Find(name_ + "_scale_inv") != nullptr)
      parts_.widened = WeightType::kF16;
    for (const std::string& name :
         {name_ + "_scale_inv", name_ + "_scale", module_ + ".scale"}) {
      if (Find(name) == nullptr) continue;
      ABSL_RETURN_IF_ERROR(TakeScales(name, kScaleTypes));
      if (parts_.scale_cols != table_.layout_.block_cols)
        parts_.widened = WeightType::kF32;
      if (parts_.scale_type == Scales::kE8M0 && parts_.scale_cols % 128 != 0)
        parts_.widened = WeightType::kBF16;
      return absl::OkStatus();
    }
    if (table_.layout_.packing != QuantLayout::kGguf) {
      return absl::InvalidArgumentError(
          absl::StrCat(table_.Describe(*Find(name_)),
                       " has the type F8_E4M3, but there is no ", name_,
                       "_scale_inv or ", name_, "_scale"));
    }
    parts_.scale_cols = whole_row();
    parts_.widened = WeightType::kF16;  // Which holds every FP8 value.
    return absl::OkStatus();
  }

  absl::Status TakeFp4(const std::string& values, std::string_view type) {
    ABSL_RETURN_IF_ERROR(TakeValues(Codes::kFp4, values, type, 2));
    const std::string scales =
        type == "I8" ? module_ + ".scale" : name_ + "_scale";
    const bool nvidia =
        Find(scales) != nullptr && Find(scales)->tensor.type == "F8_E4M3";
    parts_.scale_type = nvidia ? Scales::kE4M3 : Scales::kE8M0;
    parts_.scale_cols = nvidia ? 16 : 32;
    ABSL_RETURN_IF_ERROR(TakePlane(
        scales, kByteScales, {count_, rows_, groups()}, 1, parts_.scales));
    if (!nvidia) return absl::OkStatus();
    parts_.factor_divides = values != name_;
    return TakeFactor(name_ +
                      (parts_.factor_divides ? "_global_scale" : "_scale_2"));
  }

  absl::Status TakeGgufFp4() {
    ABSL_ASSIGN_OR_RETURN(
        const Entry* values,
        table_.Claim(name_, Only("NVFP4"), {count_, rows_, cols_}));
    parts_ = {.codes = Codes::kGgufFp4,
              .scale_type = Scales::kE4M3,
              .scale_cols = 16,
              .values = PlaneOf(*values, 1)};
    const std::string factor = module_ + ".scale";
    return Find(factor) != nullptr ? TakeFactor(factor) : absl::OkStatus();
  }

  absl::Status TakeMxfp4Blocks() {
    parts_ = {.codes = Codes::kFp4,
              .scale_type = Scales::kE8M0,
              .scale_cols = 32,
              .widened = WeightType::kF16};
    const std::string values = name_ + "_blocks";
    ABSL_RETURN_IF_ERROR(TakePlane(
        values, Only("U8"), {count_, rows_, groups(), 16}, 1, parts_.values));
    ABSL_RETURN_IF_ERROR(TakePlane(name_ + "_scales", Only("U8"),
                                   {count_, rows_, groups()}, 1,
                                   parts_.scales));
    if (cols_ % 32 == 0) return absl::OkStatus();
    return table_.PartialBlock(*Find(values), cols_,
                               FormatOf(WeightType::kMXFP4));
  }

  absl::Status TakeByInputs() {
    const QuantLayout::Packing packing = table_.layout_.packing;
    const std::string values = module_ + ".qweight";
    const std::string scales = module_ + ".scales";
    const std::string zeros = module_ + ".qzeros";
    if (packing == QuantLayout::kByNames || rows_ % 8 != 0 || cols_ % 8 != 0) {
      return absl::InvalidArgumentError(
          absl::StrCat(table_.Describe(*Find(values)),
                       " needs a config that names GPTQ or AWQ, and sides that "
                       "are multiples of 8"));
    }
    const bool wide = packing != QuantLayout::kAwq &&
                      Count(values) == int64_t{rows_} * cols_ / 4;
    parts_.codes = packing == QuantLayout::kAwq ? Codes::kAwq4
                   : wide                       ? Codes::kGptq8
                                                : Codes::kGptq4;
    parts_.zero_addend = packing == QuantLayout::kGptq ? 1 : 0;
    const int each = wide ? 4 : 8;
    const bool awq = packing == QuantLayout::kAwq;
    ABSL_RETURN_IF_ERROR(TakePlane(
        values, Only("I32"),
        {count_, awq ? cols_ : cols_ / each, awq ? rows_ / each : rows_}, rows_,
        parts_.values));
    FindScaleCols(Count(scales) / count_ / rows_);
    ABSL_RETURN_IF_ERROR(TakePlane(
        scales, kFloatScales, {count_, groups(), rows_}, rows_, parts_.scales));
    FindScaleType(scales);
    // AutoGPTQ gives zeros to a module that has no bias.
    Ignore(module_ + ".bias");
    Ignore(zeros);  // At 8 bits, only symmetric configs get here.
    if (wide) return absl::OkStatus();
    return TakePlane(zeros, Only("I32"), {count_, groups(), rows_ / 8}, rows_,
                     parts_.zeros);
  }

  // An element of the tensor has `each` codes.
  absl::Status TakeValues(Codes codes, const std::string& name,
                          std::string_view type, int each) {
    parts_.codes = codes;
    return TakePlane(name, Only(type), {count_, rows_, CeilDiv(cols_, each)}, 1,
                     parts_.values);
  }

  absl::Status TakeFactor(const std::string& name) {
    return TakePlane(name, Only("F32"), {count_}, rows_, parts_.factor);
  }

  // Their number tells whether they are for matrices, rows, groups or blocks.
  absl::Status TakeScales(const std::string& name,
                          std::span<const std::string_view> types) {
    const QuantLayout& layout = table_.layout_;
    const int64_t each = Count(name) / count_;
    int line_rows = layout.block_rows;
    parts_.scale_cols = layout.block_cols;
    // FP8 under this name has always had the config's blocks.
    const bool in_blocks = parts_.widened == WeightType::kF16;
    if (each != int64_t{CeilDiv(rows_, line_rows)} * groups() &&
        (each == 1 || (each % rows_ == 0 && !in_blocks))) {
      line_rows = each == 1 ? rows_ : 1;
      FindScaleCols(each == 1 ? 1 : each / rows_);
    }
    ABSL_RETURN_IF_ERROR(
        TakePlane(name, types, {count_, CeilDiv(rows_, line_rows), groups()},
                  line_rows, parts_.scales));
    FindScaleType(name);
    return absl::OkStatus();
  }

  // Any other count fails as the scales are taken.
  void FindScaleCols(int64_t in_row) {
    parts_.scale_cols = table_.layout_.block_cols;
    if (in_row == 1) {
      parts_.scale_cols = whole_row();
    } else if (in_row > 1 && in_row != groups() && cols_ % in_row == 0) {
      parts_.scale_cols = static_cast<int>(cols_ / in_row);
    }
  }

  void FindScaleType(const std::string& name) {
    const auto index =
        std::ranges::find(kScaleTypes, Find(name)->tensor.type) - kScaleTypes;
    parts_.scale_type = std::min(static_cast<Scales>(index), Scales::kE8M0);
  }

  absl::Status TakePlane(const std::string& name,
                         std::span<const std::string_view> types,
                         std::initializer_list<int> dims, int line_rows,
                         Plane& plane) {
    ABSL_ASSIGN_OR_RETURN(const Entry* entry, table_.Claim(name, types, dims));
    if (entry->tensor.by_columns) return table_.ByColumns(*entry);
    plane = PlaneOf(*entry, line_rows);
    return absl::OkStatus();
  }

  Plane PlaneOf(const Entry& entry, int line_rows) const {
    return {entry.file, static_cast<int64_t>(entry.tensor.offset),
            entry.bytes / count_ / CeilDiv(rows_, line_rows), line_rows};
  }

  Entry* Find(const std::string& name) const {
    const auto found = table_.entries_.find(name);
    return found != table_.entries_.end() ? &found->second : nullptr;
  }
  void Ignore(const std::string& name) const {
    if (Entry* entry = Find(name)) entry->taken = true;
  }
  // The values of a tensor, or 0 if it is absent.
  int64_t Count(const std::string& name) const {
    const Entry* entry = Find(name);
    return entry != nullptr ? static_cast<int64_t>(
                                  ValueCount(entry->tensor.dims).value_or(0))
                            : 0;
  }
  int groups() const { return CeilDiv(cols_, parts_.scale_cols); }
  // As `scale_cols`, it suits blocks of any type.
  int whole_row() const { return RoundUp(cols_, 256); }

  TensorTable& table_;
  const std::string name_;
  const std::string module_;
  const int count_;
  const int rows_;
  const int cols_;
  QuantParts parts_;
};

absl::StatusOr<WeightRef> TensorTable::TakeIds(std::string_view name, int rows,
                                               int cols) {
  const MatrixShape shape = {WeightType::kF32, rows, cols};
  if (imagined_) return WeightRef{.shape = shape};
  constexpr std::string_view kTypes[] = {"I32", "I64"};
  ABSL_ASSIGN_OR_RETURN(const Entry* entry, Claim(name, kTypes, {rows, cols}));
  if (entry->tensor.by_columns) return ByColumns(*entry);
  const QuantParts parts = {
      .codes = entry->tensor.type == "I32" ? Codes::kInt32 : Codes::kInt64,
      .values = {.line_bytes = entry->bytes / rows}};
  return WeightRef{entry->file, static_cast<int64_t>(entry->tensor.offset),
                   shape,
                   std::make_shared<WeightView>(WeightView{shape, parts})};
}

absl::Status TensorTable::ByColumns(const Entry& entry) const {
  return absl::UnimplementedError(
      absl::StrCat(Describe(entry),
                   " lies column after column, which is supported only for "
                   "floats. Use a safetensors copy of the model."));
}

bool TensorTable::IsInParts(std::string_view name) const {
  const auto has = [&](std::string_view stem, std::string_view suffix) {
    return entries_.contains(absl::StrCat(stem, suffix));
  };
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    return has(name, "_blocks") || has(name, "_packed") ||
           (name.ends_with(".weight") && has(ModuleOf(name), ".qweight"));
  }
  const std::string& type = found->second.tensor.type;
  if (type == "F8_E4M3" || type == "NVFP4") return true;
  return (type == "U8" || type == "I8") &&
         layout_.packing != QuantLayout::kGguf &&
         (has(name, "_scale") || has(ModuleOf(name), ".scale"));
}

absl::StatusOr<TensorTable::FirstMatrix> TensorTable::TakeFirstInParts(
    std::string_view name, int count, int rows, int cols, bool transposed) {
  transposed = transposed && entries_.contains(name);
  if (transposed) std::swap(rows, cols);
  ABSL_ASSIGN_OR_RETURN(WeightRef first,
                        PartFinder(*this, name, count, rows, cols).Take());
  return FirstMatrix{std::move(first), transposed};
}

}  // namespace amoeba
