#ifndef AMOEBA_CLIENT_COMMAND_HUB_GGUF_HEADERS_H_
#define AMOEBA_CLIENT_COMMAND_HUB_GGUF_HEADERS_H_

#include <filesystem>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "client/command/hub/hub_snapshot.h"

namespace amoeba::client {

// Keeps the start of each of a GGUF model's `parts` in Amoeba's cache, as far
// as its header reaches, and returns the first. `hf` fetches only whole files,
// so this runs curl, without the user's token.
absl::StatusOr<std::filesystem::path> FetchGgufHeaders(
    const HubSnapshot& snapshot, const std::set<std::string>& parts);

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_HUB_GGUF_HEADERS_H_
