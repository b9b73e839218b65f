#ifndef AMOEBA_CLIENT_COMMAND_OFFLOAD_FOLDER_H_
#define AMOEBA_CLIENT_COMMAND_OFFLOAD_FOLDER_H_

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace amoeba::client {

// Makes `folder` if need be. Refuses one that lies within `checkpoint`.
absl::Status MakeFolder(std::string_view flag,
                        const std::filesystem::path& folder,
                        const std::filesystem::path& checkpoint);

struct FoundStore {
  std::filesystem::path path;
  std::string id;  // The text of its `WeightsId`.
};

// The finished store in `folder` that holds the weights of `checkpoint`,
// quantised to `bits`. With `bits` of 0 the checkpoint gives the same results,
// so the lack of a store is no error, and one that is unfit is only reported.
//
// For a `dry_run`, any store of the same shape will do, so that no weights are
// compared and nothing is written.
absl::StatusOr<std::optional<FoundStore>> FindStore(
    const std::filesystem::path& folder,
    const std::filesystem::path& checkpoint, int bits, bool dry_run);

// What the source of the store `model` was called when it was prepared. Gives
// nothing for a checkpoint, or for a store that does not say.
std::optional<std::string> NameOfSource(const std::filesystem::path& model);

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_OFFLOAD_FOLDER_H_
