#include "model/families/family.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace amoeba {
namespace {

constexpr const Family* kFamilies[] = {
    &kDeci,
    &kDeepseek,
    &kDeepseekV2,
    &kDeepseekV3,
    &kGlm4Moe,
    &kGlm4MoeLite,
    &kGptOss,
    &kGraniteMoe,
    &kLlama,
    &kMiniMaxM2,
    &kMistral,
    &kMixtral,
    &kNllbMoe,
    &kOlmoe,
    &kQwen2,
    &kQwen2Moe,
    &kQwen3,
    &kQwen35,
    &kQwen35Moe,
    &kQwen3Moe,
    &kQwen3Next,
    &kQwen3VlMoe,
    &kSwitchTransformers,
    &kT5,
};

// The family whose `field` is the value of `key`.
absl::StatusOr<const Family*> FindFamily(std::string_view Family::* field,
                                         Settings& settings,
                                         std::string_view key) {
  const std::string name = settings.Name(key);
  ABSL_RETURN_IF_ERROR(settings.status());
  std::vector<std::string_view> known;
  for (const Family* family : kFamilies) {
    if ((family->*field).empty()) continue;
    if (family->*field == name) return family;
    known.push_back(family->*field);
  }
  const std::string_view needs =
      name == "phimoe" ? ": it needs SparseMixer routing and LongRoPE" : "";
  return absl::UnimplementedError(absl::StrCat(
      settings.file(), ": the architecture \"", name, "\" is not supported",
      needs, ". The supported ones are ", absl::StrJoin(known, ", "), "."));
}

}  // namespace

absl::StatusOr<const Family*> FamilyOfConfig(Settings& config) {
  for (const char* key : {"model_type", "architectures.0"}) {
    const std::string name = config.Name(key, "");
    for (const Family* family : kFamilies) {
      if (family->model_type == name ||
          std::ranges::count(family->aliases, name) > 0) {
        return family;
      }
    }
  }
  return FindFamily(&Family::model_type, config, "model_type");
}

absl::StatusOr<const Family*> FamilyOfGguf(Settings& metadata) {
  return FindFamily(&Family::gguf_architecture, metadata,
                    "general.architecture");
}

}  // namespace amoeba
