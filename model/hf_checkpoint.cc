#include "model/hf_checkpoint.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/json.h"
#include "model/families/decoder.h"
#include "model/folder_tensors.h"
#include "model/place_weights.h"
#include "model/settings.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

std::optional<Settings::Value> LookUp(const Json& root, std::string_view key) {
  const Json* node = &root;
  for (const std::string_view part : absl::StrSplit(key, '.')) {
    size_t index = 0;
    if (const auto member = node->find(part); member != node->end()) {
      node = &*member;
    } else if (node->is_array() && absl::SimpleAtoi(part, &index) &&
               index < node->size()) {
      node = &(*node)[index];
    } else {
      return std::nullopt;
    }
  }
  if (node->empty()) return Settings::Null{};
  if (node->is_boolean()) return node->get<bool>();
  if (node->is_number_integer()) return node->get<int64_t>();
  if (node->is_number()) return node->get<double>();
  if (node->is_string()) return node->get<std::string>();
  if (node->is_array() &&
      std::ranges::all_of(*node, &Json::is_number_integer)) {
    return node->get<std::vector<int64_t>>();
  }
  return Settings::Compound{};
}

// Reads under `section`, if the file has it.
absl::StatusOr<Settings> ReadSettings(const fs::path& path,
                                      const std::string& section) {
  ABSL_ASSIGN_OR_RETURN(Json json, ReadJsonFile(path));
  const bool nested = json.contains(section);
  return Settings(path.string(), nested ? section : "",
                  [json = std::move(json)](std::string_view key) {
                    return LookUp(json, key);
                  });
}

absl::Status AddEosTokensOf(const fs::path& path, ModelSpec& spec) {
  absl::StatusOr<Settings> settings = ReadSettings(path, "");
  if (absl::IsNotFound(settings.status())) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(settings.status());
  AddEosTokens(settings->Ints("eos_token_id"), spec);
  return settings->status();
}

// A model that also takes images keeps its decoder under one of the later ones.
std::string FindRoot(const TensorTable& tensors) {
  for (const std::string root :
       {"model.", "model.language_model.", "model.text_model.",
        "language_model.model."}) {
    if (tensors.Has(root + "norm.weight")) return root;
  }
  return "model.";
}

TensorNames HfNames(const std::string& root, const Family& family) {
  return {
      .embedding = root + "embed_tokens.weight",
      .final_norm = root + "norm.weight",
      .head = root.starts_with("model.") ? "lm_head.weight"
                                         : "language_model.lm_head.weight",
      .layers = root + "layers.",
      .attention_norm = "input_layernorm.weight",
      .query = "self_attn.q_proj.weight",
      .key = "self_attn.k_proj.weight",
      .value = "self_attn.v_proj.weight",
      .output = "self_attn.o_proj.weight",
      .query_norm = "self_attn.q_norm.weight",
      .key_norm = "self_attn.k_norm.weight",
      .ffn_norm = "post_attention_layernorm.weight",
      .dense = {.router = "",
                .gate = "mlp.gate_proj.weight",
                .up = "mlp.up_proj.weight",
                .down = "mlp.down_proj.weight"},
      .routed = family.moe_names,
  };
}

}  // namespace

absl::StatusOr<HfOutline> ReadHfOutline(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  absl::StatusOr<Settings> config = ReadSettings(path, "text_config");
  if (absl::IsNotFound(config.status())) {
    return absl::NotFoundError(absl::StrCat(
        folder.string(),
        " is not a model: it has no config.json and no GGUF file"));
  }
  ABSL_RETURN_IF_ERROR(config.status());
  const std::string model_type = config->Name("model_type");
  ABSL_RETURN_IF_ERROR(config->status());

  HfOutline outline;
  ABSL_ASSIGN_OR_RETURN(outline.family, FindFamily(&Family::model_type,
                                                   model_type, path.string()));
  outline.fp8_block = ReadQuantization(*config);
  ModelSpec& spec = outline.spec = outline.family->from_config(*config);
  spec.family = model_type;
  AddEosTokens(config->Ints("eos_token_id"), spec);
  ABSL_RETURN_IF_ERROR(config->status());
  // A nested config may list others at its top.
  ABSL_RETURN_IF_ERROR(AddEosTokensOf(path, spec));
  ABSL_RETURN_IF_ERROR(AddEosTokensOf(folder / "generation_config.json", spec));
  return outline;
}

absl::StatusOr<ModelSpec> LoadHfCheckpoint(const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(HfOutline outline, ReadHfOutline(folder));
  ABSL_ASSIGN_OR_RETURN(TensorTable tensors,
                        ReadFolderTensors(folder, outline.fp8_block));
  const std::string root = FindRoot(tensors);
  const TensorNames names = HfNames(root, *outline.family);
  ABSL_RETURN_IF_ERROR(PlaceWeights(names, tensors, outline.spec));
  // Old checkpoints store these, but transformers computes its own.
  for (size_t i = 0; i < outline.spec.layers.size(); ++i) {
    tensors.Ignore(
        absl::StrCat(names.layers, i, ".self_attn.rotary_emb.inv_freq"));
  }
  ABSL_RETURN_IF_ERROR(tensors.CheckAllTaken(names.layers));
  return std::move(outline.spec);
}

}  // namespace amoeba
