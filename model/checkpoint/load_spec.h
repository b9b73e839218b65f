#ifndef AMOEBA_MODEL_CHECKPOINT_LOAD_SPEC_H_
#define AMOEBA_MODEL_CHECKPOINT_LOAD_SPEC_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// Describes the checkpoint at `path`, a Hugging Face folder, a GGUF file or a
// store, from its headers. Every `WeightRef` of the result has the shape that
// its field states and lies within its file.
absl::StatusOr<ModelSpec> LoadSpec(const std::filesystem::path& path);

// The same for the first MTP layer of a checkpoint, leaving out the
// fingerprint.
absl::StatusOr<ModelSpec> LoadPredictor(const std::filesystem::path& path);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_CHECKPOINT_LOAD_SPEC_H_
