#include "model/checkpoint/gguf_checkpoint.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "model/families/common/decoder_names.h"
#include "model/families/common/ffn.h"
#include "model/families/common/gguf_keys.h"
#include "model/families/common/parts.h"
#include "model/families/family.h"
#include "model/formats/binary_reader.h"
#include "model/formats/find_gguf.h"
#include "model/formats/gguf_file.h"
#include "model/formats/settings.h"
#include "model/formats/tensor_table.h"

namespace amoeba {
namespace {

// KEY.N stands for item N of a list of numbers or flags.
std::optional<Settings::Value> LookUpItem(const GgufFile& file,
                                          std::string_view key) {
  const size_t dot = key.rfind('.');
  size_t index = 0;
  if (dot == key.npos || !absl::SimpleAtoi(key.substr(dot + 1), &index))
    return std::nullopt;
  if (const auto list = file.Floats(key.substr(0, dot));
      list.ok() && index < list->size())
    return double{(*list)[index]};
  if (const auto list = file.Bools(key.substr(0, dot));
      list.ok() && index < list->size())
    return (*list)[index];
  return std::nullopt;
}

std::optional<Settings::Value> LookUp(const GgufFile& file,
                                      std::string_view key) {
  if (!file.Has(key)) return LookUpItem(file, key);
  if (const auto value = file.Int(key); value.ok()) return *value;
  if (const auto value = file.Float(key); value.ok()) return *value;
  if (const auto value = file.Bool(key); value.ok()) return *value;
  if (const auto value = file.String(key); value.ok()) {
    return std::string(*value);
  }
  if (const auto list = file.Ints(key); list.ok()) return *list;
  if (const auto list = file.Bools(key); list.ok()) return *list;
  return Settings::Compound{};
}

// The settings of an architecture. A key leaves `unread` when it is looked up.
// All the arguments must outlive the result.
Settings MetadataOf(const GgufFile& file, const TensorTable& tensors,
                    std::string_view architecture,
                    std::vector<std::string_view>& unread) {
  const std::string gating = absl::StrCat(architecture, ".expert_gating_func");
  // The converter writes that key only if the config had one. Every router with
  // a choice bias takes sigmoids, which transformers does not ask the config.
  const bool implies_sigmoid = file.Int(gating, 0).value_or(1) == 0 &&
                               tensors.HasNameEndingIn(".exp_probs_b.bias");
  return {file.path(), std::string(architecture),
          [&file, &unread, gating, implies_sigmoid](
              std::string_view key) -> std::optional<Settings::Value> {
            std::erase(unread, key);
            std::erase(unread, absl::StripSuffix(key, ".0"));
            if (implies_sigmoid && key == gating) return kGgufSigmoid;
            return LookUp(file, key);
          }};
}

// Checks that `file` is part `index` of `parts`, and adds its tensors.
absl::Status AddPart(const GgufFile& file, int index, int64_t parts,
                     bool only_headers, TensorTable& tensors) {
  ABSL_ASSIGN_OR_RETURN(const int64_t own_index, file.Int("split.no", 0));
  ABSL_ASSIGN_OR_RETURN(const int64_t own_parts, file.Int("split.count", 0));
  if (own_index != index || own_parts != parts) {
    return absl::InvalidArgumentError(absl::StrCat(
        file.path(), " should be part ", index + 1, " of ", parts,
        ", but has split.no ", own_index, " and split.count ", own_parts,
        ". Keep the parts of a model together, under their own names."));
  }
  return tensors.AddFile(file.path(),
                         only_headers ? int64_t{1} << 50 : file.size(),
                         file.tensors());
}

absl::Status DivideFrequencies(const Family& family, std::string_view name,
                               TensorTable& tensors, ModelSpec& spec) {
  std::vector<RopeSpec*> ropes;
  for (LayerSpec& layer : spec.layers) {
    auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
    if (attention == nullptr || attention->rope.frequencies.empty()) continue;
    if (attention->window == 0 || !family.windows_have_own_rope)
      ropes.push_back(&attention->rope);
  }
  if (!tensors.Has(name) || ropes.empty()) return absl::OkStatus();
  const auto pairs = static_cast<int>(ropes[0]->frequencies.size());
  // Such a family's converter may fill the table up.
  const int stored = family.windows_have_own_rope
                         ? static_cast<int>(std::clamp<uint64_t>(
                               tensors.Cols(name), pairs, kMaxHeadDim))
                         : pairs;
  ABSL_ASSIGN_OR_RETURN(const WeightRef divisors,
                        tensors.TakeTable(name, 1, stored));
  const std::string& path = spec.files[divisors.file];
  ABSL_ASSIGN_OR_RETURN(BinaryReader reader, BinaryReader::Open(path));
  reader.Seek(divisors.offset);
  RopeSpec rope = *ropes[0];
  for (float& frequency : rope.frequencies) {
    ABSL_ASSIGN_OR_RETURN(const float divisor, reader.Read<float>());
    if (divisors.shape.type != WeightType::kF32 || !std::isnormal(divisor) ||
        divisor < 0) {
      return absl::DataLossError(absl::StrCat(
          path, ": tensor ", name, " must hold positive F32 numbers"));
    }
    frequency /= divisor;
  }
  for (RopeSpec* own : ropes) *own = rope;
  return absl::OkStatus();
}

void AddEndTokens(const GgufFile& file, const Family& family,
                  Settings& metadata, ModelSpec& spec) {
  for (const char* role : {"eos", "eot", "eom"}) {
    AddEosTokens(
        metadata.Ints(absl::StrCat("tokenizer.ggml.", role, "_token_id")),
        spec);
  }
  const auto tokens = file.Strings("tokenizer.ggml.tokens");
  if (!tokens.ok()) return;  // The tokenizer reports that.
  for (const std::string_view text : family.gguf_end_tokens) {
    const auto found = std::ranges::find(*tokens, text);
    if (found != tokens->end()) AddEosTokens({{found - tokens->begin()}}, spec);
  }
}

struct Outline {
  const Family* family;
  ModelSpec spec;
  int prediction_layers;
};

// Also readies `tensors` to be placed.
absl::StatusOr<Outline> ReadOutline(const GgufFile& file,
                                    TensorTable& tensors) {
  Settings top(file.path(), "",
               [&file](std::string_view key) { return LookUp(file, key); });
  if (top.Name("general.type", "") == "adapter") {
    return absl::InvalidArgumentError(absl::StrCat(
        file.path(),
        " is an adapter, not a model. Merge it into its model with "
        "llama-export-lora."));
  }
  ABSL_ASSIGN_OR_RETURN(const Family* family, FamilyOfGguf(top));
  ABSL_ASSIGN_OR_RETURN(const int vocab_size,
                        tensors.Rows("token_embd.weight", kMaxVocabSize));

  std::vector<std::string_view> unread = file.Keys();
  Settings metadata =
      MetadataOf(file, tensors, family->gguf_architecture, unread);
  ModelSpec spec = family->from_gguf(metadata);
  spec.family = family->model_type;
  spec.files = tensors.files();
  spec.vocab_size = vocab_size;
  spec.embedding = Unplaced(vocab_size, spec.hidden);
  AddEndTokens(file, *family, metadata, spec);
  if (spec.encoder) {
    spec.encoder->start_token =
        metadata.CountOrZero("decoder_start_token_id", vocab_size - 1);
  }
  const int prediction_layers =
      metadata.CountOrZero("nextn_predict_layers", kMaxLayers);
  ABSL_RETURN_IF_ERROR(metadata.status());
  RefuseUnreadKeys(top, family->gguf_architecture, unread);
  ABSL_RETURN_IF_ERROR(top.status());

  tensors.UseGgufLayout();
  // These serve only to round inputs, keys and values to FP8.
  for (const char* suffix : {".input_scale", ".k_scale", ".v_scale"}) {
    tensors.IgnoreAll("", suffix);
  }
  return Outline{family, std::move(spec), prediction_layers};
}

}  // namespace

absl::StatusOr<TensorTable> ReadGgufTensors(const GgufFile& first,
                                            bool only_headers) {
  TensorTable tensors(first.path());
  ABSL_ASSIGN_OR_RETURN(const int64_t parts, first.Int("split.count", 0));
  ABSL_RETURN_IF_ERROR(AddPart(first, 0, parts, only_headers, tensors));
  for (int i = 1; i < parts; ++i) {
    const auto path = GgufPartPath(first.path(), i);
    if (!path) {
      return absl::InvalidArgumentError(absl::StrCat(
          first.path(), " is the first of ", parts,
          " parts, so its name must end like -00001-of-00002.gguf for the "
          "others to be found"));
    }
    const absl::StatusOr<GgufFile> part = GgufFile::Open(*path);
    if (absl::IsNotFound(part.status())) {
      return absl::NotFoundError(absl::StrCat(
          "the part ", path->string(), " is missing. The model has ", parts,
          " parts; download them all."));
    }
    ABSL_RETURN_IF_ERROR(part.status());
    ABSL_RETURN_IF_ERROR(AddPart(*part, i, parts, only_headers, tensors));
  }
  return tensors;
}

absl::StatusOr<ModelSpec> LoadGgufCheckpoint(
    const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  ABSL_ASSIGN_OR_RETURN(TensorTable tensors, ReadGgufTensors(file));
  return DescribeGguf(file, tensors);
}

absl::StatusOr<ModelSpec> LoadGgufPredictor(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  ABSL_ASSIGN_OR_RETURN(TensorTable tensors, ReadGgufTensors(file));
  ABSL_ASSIGN_OR_RETURN(Outline outline, ReadOutline(file, tensors));
  absl::Status status;
  PlaceGgufPredictor({tensors, status}, *outline.family, outline.spec);
  ABSL_RETURN_IF_ERROR(status);
  return std::move(outline.spec);
}

absl::StatusOr<ModelSpec> SpecOfGgufHeaders(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  ABSL_ASSIGN_OR_RETURN(TensorTable tensors,
                        ReadGgufTensors(file, /*only_headers=*/true));
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec,
                        DescribeGguf(file, tensors, /*only_headers=*/true));
  spec.files.clear();
  return spec;
}

absl::StatusOr<ModelSpec> DescribeGguf(const GgufFile& file,
                                       TensorTable& tensors,
                                       bool only_headers) {
  ABSL_ASSIGN_OR_RETURN((auto [family, spec, prediction_layers]),
                        ReadOutline(file, tensors));
  absl::Status status;
  const Placer place(tensors, status);
  if (family->place_gguf != nullptr) {
    family->place_gguf(place, spec);
  } else {
    PlaceGgufDecoder(place, prediction_layers, spec, family->place_gguf_layer);
  }
  ABSL_RETURN_IF_ERROR(status);
  ABSL_RETURN_IF_ERROR(tensors.CheckNoOverlap());
  for (const std::string_view name : kRopeDivisors) {
    if (only_headers) {
      tensors.IgnoreAll("", name);
    } else {
      ABSL_RETURN_IF_ERROR(DivideFrequencies(*family, name, tensors, spec));
    }
  }
  ABSL_RETURN_IF_ERROR(tensors.CheckAllTaken(""));
  return std::move(spec);
}

}  // namespace amoeba
