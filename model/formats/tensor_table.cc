#include "model/formats/tensor_table.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/round.h"
#include "base/weight_type.h"
#include "model/spec/weight_views.h"

namespace amoeba {
namespace {

constexpr size_t kMaxTensors = 1 << 19;

constexpr std::string_view kFloatTypes[] = {"F32", "F16", "BF16"};
// Those that a file can have.
constexpr auto kMatrixTypes = [] {
  std::array<std::string_view, static_cast<int>(WeightType::kNVFP4) + 1> names;
  for (size_t i = 0; i < names.size(); ++i) names[i] = kBlockFormats[i].name;
  return names;
}();

// `type` must be one of `kMatrixTypes`.
const BlockFormat& FormatNamed(std::string_view type) {
  return *std::ranges::find(kBlockFormats, type, &BlockFormat::name);
}

// Writers differ on whether they keep dimensions of one.
template <typename Dims>
std::vector<uint64_t> Squeezed(const Dims& dims) {
  std::vector<uint64_t> kept(dims.begin(), dims.end());
  std::erase(kept, 1);
  return kept.empty() ? std::vector<uint64_t>{1} : kept;
}

std::string ShapeText(std::span<const uint64_t> dims) {
  return absl::StrCat("[", absl::StrJoin(dims, ", "), "]");
}

// The matrix that follows `weights` in a stack.
WeightRef Following(WeightRef weights) {
  if (!weights.view) {
    weights.offset += weights.shape.file_bytes();
    return weights;
  }
  WeightView view = *weights.view;
  const auto bytes = [&](const Plane& plane) {
    return CeilDiv(view.stored.rows, plane.line_rows) * plane.line_bytes;
  };
  weights.offset += bytes(PlanesOf(weights)[0]);
  if (auto& parts = view.parts) {
    for (Plane* plane : {&parts->scales, &parts->zeros, &parts->factor})
      plane->offset += bytes(*plane);
  }
  weights.view = std::make_shared<WeightView>(view);
  return weights;
}

// Bytes that cannot be read count as different.
bool SameBytes(const std::string& path, uint64_t offset,
               const std::string& other_path, uint64_t other_offset,
               int64_t bytes) {
  constexpr int64_t kPieceBytes = 1 << 20;
  std::ifstream file(path, std::ios::binary);
  std::ifstream other(other_path, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(offset));
  other.seekg(static_cast<std::streamoff>(other_offset));
  std::string piece(kPieceBytes, '\0');
  std::string other_piece = piece;
  for (int64_t left = bytes; left > 0; left -= kPieceBytes) {
    const int64_t size = std::min(left, kPieceBytes);
    if (!file.read(piece.data(), size) ||
        !other.read(other_piece.data(), size) || piece != other_piece) {
      return false;
    }
  }
  return true;
}

}  // namespace

TensorTable::TensorTable(std::string checkpoint, QuantLayout layout)
    : checkpoint_(std::move(checkpoint)), layout_(layout) {}

absl::Status TensorTable::AddFile(std::string path, int64_t bytes,
                                  std::vector<StoredTensor> tensors) {
  if (entries_.size() + tensors.size() > kMaxTensors) {
    return absl::InvalidArgumentError(absl::StrCat(
        checkpoint_, " has more than the limit of ", kMaxTensors, " tensors"));
  }
  const auto file = static_cast<int>(files_.size());
  files_.push_back(std::move(path));
  file_bytes_.push_back(bytes);
  for (StoredTensor& tensor : tensors) {
    const auto [entry, is_new] = entries_.try_emplace(tensor.name);
    entry->second = {.tensor = std::move(tensor), .file = file};
    if (!is_new) {
      return absl::DataLossError(
          absl::StrCat(Describe(entry->second), " appears twice"));
    }
  }
  return absl::OkStatus();
}

std::vector<StoredTensor> TensorTable::List() const {
  std::vector<int64_t> starts(file_bytes_.size());
  std::exclusive_scan(file_bytes_.begin(), file_bytes_.end(), starts.begin(),
                      int64_t{0});
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : entries_) {
    tensors.emplace_back(entry.tensor).offset += starts[entry.file];
  }
  std::ranges::sort(tensors, {}, &StoredTensor::name);
  return tensors;
}

bool TensorTable::Has(std::string_view name) const {
  return entries_.contains(name) || IsInParts(name);
}

bool TensorTable::HasNameEndingIn(std::string_view suffix) const {
  return std::ranges::any_of(entries_, [&](const auto& entry) {
    return entry.first.ends_with(suffix);
  });
}

bool TensorTable::AreTied(std::string_view name, std::string_view other) const {
  const auto place = [](const Entry& entry) {
    const StoredTensor& tensor = entry.tensor;
    return std::tie(entry.file, tensor.offset, tensor.type, tensor.dims,
                    tensor.by_columns);
  };
  const auto first = entries_.find(name);
  const auto second = entries_.find(other);
  return first != entries_.end() && second != entries_.end() &&
         place(first->second) == place(second->second);
}

uint64_t TensorTable::Cols(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end() || found->second.tensor.dims.empty()) return 0;
  return found->second.tensor.dims.back();
}

absl::StatusOr<int> TensorTable::Rows(std::string_view name, int max) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return Missing(name);
  const std::vector<uint64_t>& dims = found->second.tensor.dims;
  if (dims.size() != 2 || dims[0] == 0 || std::cmp_greater(dims[0], max)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Describe(found->second), " has the shape ",
                     ShapeText(dims), ", but must have 1 to ", max, " rows"));
  }
  return static_cast<int>(dims[0]);
}

absl::StatusOr<WeightRef> TensorTable::Take(std::string_view name, int rows,
                                            int cols) {
  ABSL_ASSIGN_OR_RETURN(const auto stack, TakeStack(name, 1, rows, cols));
  return stack.front();
}

absl::StatusOr<std::vector<WeightRef>> TensorTable::TakeStack(
    std::string_view name, int count, int rows, int cols, bool transposed) {
  if (imagined_) {
    return std::vector(
        count, WeightRef{.shape = {imagined_(name, rows, cols), rows, cols}});
  }
  ABSL_ASSIGN_OR_RETURN(
      FirstMatrix next,
      IsInParts(name) ? TakeFirstInParts(name, count, rows, cols, transposed)
                      : TakeFirst(name, count, rows, cols, transposed));
  std::vector<WeightRef> stack;
  stack.reserve(count);
  for (int i = 0; i < count; ++i) {
    if (i > 0) next.weights = Following(next.weights);
    stack.push_back(next.transposed ? Transpose(next.weights) : next.weights);
  }
  return stack;
}

absl::StatusOr<WeightRef> TensorTable::TakeTable(std::string_view name,
                                                 int rows, int cols) {
  if (imagined_) return WeightRef{.shape = {.rows = rows, .cols = cols}};
  ABSL_RETURN_IF_ERROR(Claim(name, kFloatTypes, {rows, cols}).status());
  return Take(name, rows, cols);
}

absl::StatusOr<TensorTable::FirstMatrix> TensorTable::TakeFirst(
    std::string_view name, int count, int rows, int cols, bool transposed) {
  if (transposed) std::swap(rows, cols);
  ABSL_ASSIGN_OR_RETURN(const Entry* entry,
                        Claim(name, kMatrixTypes, {count, rows, cols}));
  const StoredTensor& tensor = entry->tensor;
  WeightRef first = {.file = entry->file,
                     .offset = static_cast<int64_t>(tensor.offset),
                     .shape = {FormatNamed(tensor.type).type, rows, cols}};
  if (tensor.by_columns) std::swap(first.shape.rows, first.shape.cols);
  return FirstMatrix{first, transposed != tensor.by_columns};
}

absl::StatusOr<const TensorTable::Entry*> TensorTable::Claim(
    std::string_view name, std::span<const std::string_view> types,
    std::initializer_list<int> dims) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return Missing(name);
  Entry& entry = found->second;
  const StoredTensor& tensor = entry.tensor;
  if (std::ranges::find(types, tensor.type) == types.end()) {
    return absl::UnimplementedError(absl::StrCat(
        Describe(entry), " has the type ", tensor.type,
        ", a quantisation that is not supported. Use a checkpoint in which it "
        "is one of ",
        absl::StrJoin(types, ", "), "."));
  }
  if (Squeezed(tensor.dims) != Squeezed(dims)) {
    return absl::InvalidArgumentError(absl::StrCat(
        Describe(entry), " has the shape ", ShapeText(tensor.dims),
        ", but the model's settings call for ", ShapeText(Squeezed(dims))));
  }
  int64_t bytes = 1;
  for (const int dim : dims) bytes *= dim;
  if (const std::optional<int> value_bytes = ValueBytes(tensor.type)) {
    bytes *= *value_bytes;
  } else {
    const BlockFormat& format = FormatNamed(tensor.type);
    const int cols = *std::rbegin(dims);
    if (cols % format.values != 0) {
      return PartialBlock(entry, cols, format);
    }
    // A file's NVFP4 has no factor.
    bytes = bytes / format.values *
            (format.bytes - (format.type == WeightType::kNVFP4 ? 4 : 0));
  }
  const int64_t size = file_bytes_[entry.file];
  if (std::cmp_greater(tensor.offset, size - bytes)) {
    return absl::DataLossError(
        absl::StrCat(files_[entry.file], " is truncated: it has ", size,
                     " bytes, but tensor ", name, " needs ", bytes,
                     " from byte ", tensor.offset, ". Download it again."));
  }
  entry.taken = true;
  entry.bytes = bytes;
  return &entry;
}

void TensorTable::IgnoreAll(std::string_view prefix, std::string_view suffix) {
  for (auto& [name, entry] : entries_) {
    if (name.starts_with(prefix) && name.ends_with(suffix)) entry.taken = true;
  }
}

void TensorTable::ExpectCopy(std::string name, std::string original) {
  if (entries_.contains(name) && entries_.contains(original) &&
      !AreTied(name, original)) {
    originals_.emplace(std::move(name), std::move(original));
  }
}

absl::Status TensorTable::CheckAllTaken(std::string_view prefix) const {
  // The least name, so that the message does not depend on the hash order.
  const Entry* left = nullptr;
  for (const auto& [name, entry] : entries_) {
    if (!entry.taken && name.starts_with(prefix) &&
        (left == nullptr || name < left->tensor.name)) {
      left = &entry;
    }
  }
  if (left == nullptr) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat(
      Describe(*left),
      " has no place in this architecture with these settings. It may belong "
      "to a feature that is not supported."));
}

absl::Status TensorTable::CheckNoOverlap() const {
  std::vector<const Entry*> taken;
  for (const auto& [name, entry] : entries_) {
    if (entry.bytes > 0 && !entry.tensor.may_overlap) taken.push_back(&entry);
  }
  std::ranges::sort(taken, {}, [](const Entry* entry) {
    return std::tie(entry->file, entry->tensor.offset, entry->tensor.name);
  });
  for (size_t i = 1; i < taken.size(); ++i) {
    const Entry& first = *taken[i - 1];
    const Entry& second = *taken[i];
    if (first.file == second.file &&
        first.tensor.offset + first.bytes > second.tensor.offset) {
      return absl::DataLossError(absl::StrCat(Describe(first), " overlaps ",
                                              second.tensor.name,
                                              ", so the file is damaged"));
    }
  }
  return absl::OkStatus();
}

absl::Status TensorTable::CheckCopies() const {
  for (const auto& [name, original_name] : originals_) {
    const Entry& copy = entries_.at(name);
    const Entry& original = entries_.at(original_name);
    const StoredTensor& a = copy.tensor;
    const StoredTensor& b = original.tensor;
    if (a.type != b.type || a.dims != b.dims || a.by_columns != b.by_columns ||
        !SameBytes(files_[copy.file], a.offset, files_[original.file], b.offset,
                   original.bytes)) {
      return absl::UnimplementedError(absl::StrCat(
          Describe(copy), " differs from ", original_name,
          ". Only models in which the two are the same are supported."));
    }
  }
  return absl::OkStatus();
}

absl::Status TensorTable::Missing(std::string_view name) const {
  return absl::NotFoundError(
      absl::StrCat(checkpoint_, " lacks the tensor ", name));
}

absl::Status TensorTable::PartialBlock(const Entry& entry, int cols,
                                       const BlockFormat& format) const {
  return absl::DataLossError(absl::StrCat(
      Describe(entry), " has rows of ", cols, " values, which do not fill ",
      format.name, " blocks of ", format.values));
}

std::string TensorTable::Describe(const Entry& entry) const {
  return absl::StrCat(files_[entry.file], ": tensor ", entry.tensor.name);
}

}  // namespace amoeba
