// Weight types for a model whose weights are not at hand.
#ifndef AMOEBA_MODEL_CHECKPOINT_ASSUMED_TYPES_H_
#define AMOEBA_MODEL_CHECKPOINT_ASSUMED_TYPES_H_

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// The model of a folder's config.json, in the types that the config names. It
// has no files, so it can be measured but not loaded.
absl::StatusOr<ModelSpec> SpecOfConfig(const std::filesystem::path& folder);

// Gives the matrices of `spec` the type of that name, in any letter case, and
// takes its files away. Rows that do not fill the type's blocks get Q8_0, or
// else F16.
absl::Status AssumeWeightType(std::string_view name, ModelSpec& spec);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_CHECKPOINT_ASSUMED_TYPES_H_
