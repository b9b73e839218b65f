#ifndef AMOEBA_CLIENT_COMMAND_OFFLOAD_FOLDER_H_
#define AMOEBA_CLIENT_COMMAND_OFFLOAD_FOLDER_H_

#include <filesystem>

#include "absl/status/status.h"

namespace amoeba::client {

// Makes `folder` if need be. Refuses one that lies within `checkpoint`.
absl::Status MakeOffloadFolder(const std::filesystem::path& folder,
                               const std::filesystem::path& checkpoint);

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_OFFLOAD_FOLDER_H_
