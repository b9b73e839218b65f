#include "model/gguf_checkpoint.h"

#include <cmath>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "model/binary_reader.h"
#include "model/families/decoder.h"
#include "model/families/family.h"
#include "model/find_gguf.h"
#include "model/gguf_file.h"
#include "model/place_weights.h"
#include "model/settings.h"
#include "model/tensor_table.h"

namespace amoeba {
namespace {

constexpr MoeNames kMoeNames[] = {
    {.router = "ffn_gate_inp.weight",
     .gate = "ffn_gate_exps.weight",
     .up = "ffn_up_exps.weight",
     .down = "ffn_down_exps.weight"},
    {.router = "ffn_gate_inp.weight",
     .gate = "ffn_gate_up_exps.weight",
     .up = "ffn_gate_up_exps.weight",
     .down = "ffn_down_exps.weight"},
    {.router = "ffn_gate_inp.weight",
     .gate = "ffn_gate.#.weight",
     .up = "ffn_up.#.weight",
     .down = "ffn_down.#.weight"},
};

TensorNames GgufNames() {
  return {
      .embedding = "token_embd.weight",
      .final_norm = "output_norm.weight",
      .head = "output.weight",
      .layers = "blk.",
      .attention_norm = "attn_norm.weight",
      .query = "attn_q.weight",
      .key = "attn_k.weight",
      .value = "attn_v.weight",
      .output = "attn_output.weight",
      .query_norm = "attn_q_norm.weight",
      .key_norm = "attn_k_norm.weight",
      .ffn_norm = "ffn_norm.weight",
      .dense = {.router = "",
                .gate = "ffn_gate.weight",
                .up = "ffn_up.weight",
                .down = "ffn_down.weight"},
      .routed = kMoeNames,
  };
}

// `file` must outlive the result.
Settings MetadataOf(const GgufFile& file, std::string section) {
  return {file.path(), std::move(section),
          [&file](std::string_view key) -> std::optional<Settings::Value> {
            if (!file.Has(key)) return std::nullopt;
            if (const auto value = file.Int(key); value.ok()) return *value;
            if (const auto value = file.Float(key); value.ok()) return *value;
            if (const auto value = file.Bool(key); value.ok()) return *value;
            if (const auto value = file.String(key); value.ok()) {
              return std::string(*value);
            }
            return Settings::Compound{};
          }};
}

// Checks that `file` is part `index` of `parts`, and adds its tensors.
absl::Status AddPart(const GgufFile& file, int index, int64_t parts,
                     TensorTable& tensors) {
  ABSL_ASSIGN_OR_RETURN(const int64_t own_index, file.Int("split.no", 0));
  ABSL_ASSIGN_OR_RETURN(const int64_t own_parts, file.Int("split.count", 0));
  if (own_index != index || own_parts != parts) {
    return absl::InvalidArgumentError(absl::StrCat(
        file.path(), " should be part ", index + 1, " of ", parts,
        ", but has split.no ", own_index, " and split.count ", own_parts,
        ". Keep the parts of a model together, under their own names."));
  }
  return tensors.AddFile(file.path(), file.size(), file.tensors());
}

absl::StatusOr<TensorTable> ReadParts(const GgufFile& first) {
  TensorTable tensors(first.path());
  ABSL_ASSIGN_OR_RETURN(const int64_t parts, first.Int("split.count", 0));
  ABSL_RETURN_IF_ERROR(AddPart(first, 0, parts, tensors));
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
    ABSL_RETURN_IF_ERROR(AddPart(*part, i, parts, tensors));
  }
  return tensors;
}

// Llama 3's stretching of rope is stored as a divisor for each frequency.
absl::Status DivideFrequencies(TensorTable& tensors, ModelSpec& spec) {
  constexpr std::string_view kName = "rope_freqs.weight";
  if (!tensors.Has(kName)) return absl::OkStatus();
  const int pairs =
      std::get<AttentionSpec>(spec.layers.front().mixer).head_dim / 2;
  ABSL_ASSIGN_OR_RETURN(const WeightRef divisors,
                        tensors.TakeTable(kName, 1, pairs));
  const std::string& path = spec.files[divisors.file];
  ABSL_ASSIGN_OR_RETURN(BinaryReader reader, BinaryReader::Open(path));
  reader.Seek(divisors.offset);
  for (int pair = 0; pair < pairs; ++pair) {
    ABSL_ASSIGN_OR_RETURN(const float divisor, reader.Read<float>());
    if (divisors.shape.type != WeightType::kF32 || !std::isnormal(divisor) ||
        divisor < 0) {
      return absl::DataLossError(absl::StrCat(
          path, ": tensor ", kName, " must hold positive F32 numbers"));
    }
    for (LayerSpec& layer : spec.layers) {
      std::get<AttentionSpec>(layer.mixer).rope.frequencies[pair] /= divisor;
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelSpec> LoadGgufCheckpoint(
    const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  ABSL_ASSIGN_OR_RETURN(TensorTable tensors, ReadParts(file));
  Settings general = MetadataOf(file, "general");
  const std::string architecture = general.Name("architecture");
  ABSL_RETURN_IF_ERROR(general.status());
  ABSL_ASSIGN_OR_RETURN(
      const Family* family,
      FindFamily(&Family::gguf_architecture, architecture, file.path()));

  const TensorNames names = GgufNames();
  ABSL_ASSIGN_OR_RETURN(const int vocab_size,
                        tensors.Rows(names.embedding, kMaxVocabSize));
  Settings metadata = MetadataOf(file, architecture);
  ModelSpec spec = family->from_gguf(metadata);
  spec.family = family->model_type;
  spec.vocab_size = vocab_size;
  spec.embedding = Unplaced(vocab_size, spec.hidden);
  for (const char* role : {"eos", "eot", "eom"}) {
    AddEosTokens(
        metadata.Ints(absl::StrCat("tokenizer.ggml.", role, "_token_id")),
        spec);
  }
  ABSL_RETURN_IF_ERROR(metadata.status());

  ABSL_RETURN_IF_ERROR(PlaceWeights(names, tensors, spec));
  ABSL_RETURN_IF_ERROR(DivideFrequencies(tensors, spec));
  ABSL_RETURN_IF_ERROR(tensors.CheckAllTaken(""));
  return spec;
}

}  // namespace amoeba
