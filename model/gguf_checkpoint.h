#ifndef AMOEBA_MODEL_GGUF_CHECKPOINT_H_
#define AMOEBA_MODEL_GGUF_CHECKPOINT_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "model/model_spec.h"

namespace amoeba {

// Describes a GGUF file, or a split one by its first part, leaving out the
// fingerprint.
absl::StatusOr<ModelSpec> LoadGgufCheckpoint(const std::filesystem::path& path);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_GGUF_CHECKPOINT_H_
