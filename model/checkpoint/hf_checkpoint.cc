#include "model/checkpoint/hf_checkpoint.h"

#include <algorithm>
#include <string>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "model/families/common/decoder_names.h"
#include "model/families/common/parts.h"
#include "model/formats/folder_tensors.h"
#include "model/formats/json_settings.h"
#include "model/formats/quantization.h"
#include "model/formats/settings.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;

constexpr const char* kGenerationConfig = "generation_config.json";

bool Exists(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

// Refuses the files that change what the weights beside them stand for.
absl::Status CheckSideFiles(const fs::path& folder) {
  if (const fs::path path = folder / "hadamard_packing.json"; Exists(path)) {
    return absl::UnimplementedError(absl::StrCat(
        path.string(),
        ": a Hadamard rotation of the weights is not supported. Use the model "
        "that this one was made from."));
  }
  if (const fs::path path = folder / "adapter_config.json"; Exists(path)) {
    return absl::UnimplementedError(absl::StrCat(
        path.string(),
        ": adapters are not supported. Merge this one into the weights with "
        "PEFT's merge_and_unload, or remove this file to run without it."));
  }
  return absl::OkStatus();
}

// transformers obeys these in every family.
void RefuseGeneralFeatures(const Family& family, const Json& json,
                           Settings& config) {
  for (const char* path :
       {"/per_layer_config", "/text_config/per_layer_config"}) {
    const Json::json_pointer layers(path);
    if (!json.contains(layers)) continue;
    for (const Json& layer : json[layers]) {
      for (const auto& [key, value] : layer.items()) {
        if (std::ranges::count(family.layer_keys, key) > 0) continue;
        config.Refuse("per_layer_config", "a config for each layer");
      }
    }
  }
  if (config.Has("configuration_files")) {
    config.Refuse("configuration_files", "a config in another file");
  }
  const std::string weights = config.Name("transformers_weights", "");
  if (!weights.empty() && weights != "model.safetensors" &&
      weights != "model.safetensors.index.json") {
    config.Refuse("transformers_weights", "another name for the weights' file");
  }
}

// `config` reads from `json`.
void AddDefaults(const Family& family, const fs::path& folder,
                 const Settings& config, Json& json) {
  // A key's published name wins, as in transformers.
  Json& text = json.contains("text_config") && json["text_config"].is_object()
                   ? json["text_config"]
                   : json;
  for (const auto& [published, key] : family.key_aliases) {
    if (text.contains(published)) text[key] = Json(text[published]);
  }
  Json defaults = Json::parse(family.config_defaults);
  // With that file, transformers takes no end token from the config's class.
  if (Exists(folder / kGenerationConfig)) defaults.erase("eos_token_id");
  for (const auto& [key, value] : defaults.items()) {
    if (!config.Has(key) && !config.IsNull(key)) json[key] = value;
  }
}

absl::Status AddEosTokensOf(const fs::path& path, ModelSpec& spec) {
  const absl::StatusOr<Json> json = ReadJsonFile(path);
  if (absl::IsNotFound(json.status())) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(json.status());
  Settings settings = SettingsOf(*json, path);
  AddEosTokens(settings.Ints("eos_token_id"), spec);
  return settings.status();
}

}  // namespace

absl::StatusOr<HfOutline> ReadHfOutline(const fs::path& folder) {
  ABSL_RETURN_IF_ERROR(CheckSideFiles(folder));
  const fs::path path = folder / "config.json";
  absl::StatusOr<Json> json = ReadJsonFile(path);
  if (absl::IsNotFound(json.status())) {
    return absl::NotFoundError(absl::StrCat(
        folder.string(),
        " is not a model: it has no config.json and no GGUF file"));
  }
  ABSL_RETURN_IF_ERROR(json.status());
  Settings config = SettingsOf(*json, path, "text_config");

  HfOutline outline;
  ABSL_ASSIGN_OR_RETURN(outline.family, FamilyOfConfig(config));
  ABSL_ASSIGN_OR_RETURN(outline.quantization, ReadQuantization(folder, *json));
  outline.dtype = config.Name("dtype", config.Name("torch_dtype", ""));
  RefuseGeneralFeatures(*outline.family, *json, config);
  AddDefaults(*outline.family, folder, config, *json);
  outline.prediction_layers =
      config.CountOrZero("num_nextn_predict_layers", kMaxLayers,
                         config.CountOrZero("num_mtp_layers", kMaxLayers));
  ModelSpec& spec = outline.spec = outline.family->from_config(config);
  spec.family = outline.family->model_type;
  AddEosTokens(config.Ints("eos_token_id"), spec);
  ABSL_RETURN_IF_ERROR(config.status());
  // A nested config may list others at its top.
  ABSL_RETURN_IF_ERROR(AddEosTokensOf(path, spec));
  ABSL_RETURN_IF_ERROR(AddEosTokensOf(folder / kGenerationConfig, spec));
  return outline;
}

absl::StatusOr<ModelSpec> LoadHfCheckpoint(const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(HfOutline outline, ReadHfOutline(folder));
  ABSL_ASSIGN_OR_RETURN(TensorTable tensors,
                        ReadFolderTensors(folder, outline.quantization.layout));
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec,
                        PlaceHfOutline(std::move(outline), tensors));
  ABSL_RETURN_IF_ERROR(tensors.CheckCopies());
  return spec;
}

absl::StatusOr<ModelSpec> LoadHfPredictor(const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(HfOutline outline, ReadHfOutline(folder));
  ABSL_ASSIGN_OR_RETURN(TensorTable tensors,
                        ReadFolderTensors(folder, outline.quantization.layout));
  outline.spec.files = tensors.files();
  absl::Status status;
  PlaceHfPredictor({tensors, status}, *outline.family, outline.spec);
  ABSL_RETURN_IF_ERROR(status);
  return std::move(outline.spec);
}

absl::StatusOr<ModelSpec> PlaceHfOutline(HfOutline outline,
                                         TensorTable& tensors) {
  const Family& family = *outline.family;
  ModelSpec& spec = outline.spec;
  spec.files = tensors.files();
  absl::Status status;
  const Placer place(tensors, status);
  if (family.place_hf != nullptr) {
    family.place_hf(place, spec);
  } else {
    PlaceHfDecoder(place, family, outline.prediction_layers, spec);
  }
  ABSL_RETURN_IF_ERROR(status);
  ABSL_RETURN_IF_ERROR(tensors.CheckNoOverlap());
  return std::move(spec);
}

}  // namespace amoeba
