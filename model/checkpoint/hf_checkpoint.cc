#include "model/checkpoint/hf_checkpoint.h"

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
#include "model/families/decoder_names.h"
#include "model/families/parts.h"
#include "model/formats/folder_tensors.h"
#include "model/formats/settings.h"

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

  HfOutline outline;
  ABSL_ASSIGN_OR_RETURN(outline.family, FamilyOfConfig(*config));
  outline.dtype = config->Name("dtype", config->Name("torch_dtype", ""));
  outline.quantization = config->Name("quantization_config.quant_method", "");
  outline.fp8_block = ReadQuantization(*config);
  outline.prediction_layers =
      config->CountOrZero("num_nextn_predict_layers", kMaxLayers);
  ModelSpec& spec = outline.spec = outline.family->from_config(*config);
  spec.family = outline.family->model_type;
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
  return PlaceHfOutline(std::move(outline), tensors);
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
    PlaceHfDecoder(place, family.moe_names, outline.prediction_layers, spec);
  }
  ABSL_RETURN_IF_ERROR(status);
  ABSL_RETURN_IF_ERROR(tensors.CheckNoOverlap());
  return std::move(spec);
}

}  // namespace amoeba
