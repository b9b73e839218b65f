#ifndef AMOEBA_CLIENT_COMMAND_OFFLOAD_FOLDER_H_
#define AMOEBA_CLIENT_COMMAND_OFFLOAD_FOLDER_H_

#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"

namespace amoeba::client {

// Makes `folder` if need be. Refuses one that lies within `checkpoint`.
absl::Status MakeOffloadFolder(const std::filesystem::path& folder,
                               const std::filesystem::path& checkpoint);

// The finished store of `checkpoint` in `folder` that is quantised to `bits`.
// With `bits` of 0 the checkpoint gives the same results, so the lack of a
// store is no error, and one that is unfit is only reported.
absl::StatusOr<std::optional<std::filesystem::path>> FindStore(
    const std::filesystem::path& folder,
    const std::filesystem::path& checkpoint, int bits);

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_OFFLOAD_FOLDER_H_
