#ifndef AMOEBA_COORDINATOR_GENERATION_CHECKPOINT_DEFAULTS_H_
#define AMOEBA_COORDINATOR_GENERATION_CHECKPOINT_DEFAULTS_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/generation/generation.h"

namespace amoeba {

// What a checkpoint says about how to generate, but for its end tokens.
struct CheckpointDefaults {
  // A front starts from these, and sets what its request gives.
  GenerationParams params;
  // Of a prompt and its answer together, for a request that has no such limit
  // on new tokens. 0 if there is none.
  int max_length = 0;
  int min_length = 0;
  std::vector<int32_t> suppressed_tokens;
  // Lines for whoever starts the server: what is applied, and what cannot be.
  std::string report;
};

// Reads a Hugging Face folder, a GGUF file or a store. A value that is invalid
// or unsupported is only reported, since the model can run without it.
absl::StatusOr<CheckpointDefaults> LoadCheckpointDefaults(
    const std::filesystem::path& path);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GENERATION_CHECKPOINT_DEFAULTS_H_
