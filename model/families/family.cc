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
    &kDeci,        &kDeepseek,   &kDeepseekV2,   &kDeepseekV3,
    &kDeepseekV32, &kDeepseekV4, &kGemma4,       &kGlm4Moe,
    &kGlm4MoeLite, &kGlmMoeDsa,  &kGptOss,       &kGraniteMoe,
    &kKimiLinear,  &kLlama,      &kLlama4,       &kMiMoV2,
    &kMiniMaxM2,   &kMiniMaxM3,  &kMistral,      &kMistral4,
    &kMixtral,     &kNemotronH,  &kNemotronHMoe, &kNllbMoe,
    &kOlmoe,       &kPhiMoe,     &kQwen2,        &kQwen2Moe,
    &kQwen3,       &kQwen35,     &kQwen35Moe,    &kQwen3Moe,
    &kQwen3Next,   &kQwen3VlMoe, &kStep35,       &kSwitchTransformers,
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
    if (std::ranges::count(known, family->*field) == 0)
      known.push_back(family->*field);
  }
  return absl::UnimplementedError(
      absl::StrCat(settings.file(), ": the architecture \"", name,
                   "\" is not supported. The supported ones are ",
                   absl::StrJoin(known, ", "), "."));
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
