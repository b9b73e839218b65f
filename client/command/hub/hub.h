#ifndef AMOEBA_CLIENT_COMMAND_HUB_HUB_H_
#define AMOEBA_CLIENT_COMMAND_HUB_HUB_H_

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace amoeba::client {

enum class ModelFiles : uint8_t { kConfigOnly, kTextOnly, kWithWeights };

// The folder or file that `model`, a path or a Hugging Face hub name, stands
// for. NAME@REVISION picks a branch, tag or commit, and :TAG after either picks
// one of a repository's GGUF models. What the hub's cache lacks of `files` is
// fetched with `hf download`, found through AMOEBA_HF or on the PATH. If it
// lacks nothing, nothing is run.
absl::StatusOr<std::filesystem::path> ResolveModel(const std::string& model,
                                                   ModelFiles files);

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_HUB_HUB_H_
