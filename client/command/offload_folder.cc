#include "client/command/offload_folder.h"

#include <system_error>

#include "absl/strings/str_cat.h"

namespace amoeba::client {

namespace fs = std::filesystem;

absl::Status MakeOffloadFolder(const fs::path& folder,
                               const fs::path& checkpoint) {
  std::error_code error;
  for (fs::path above =
           fs::weakly_canonical(fs::absolute(folder, error), error);
       above.has_relative_path(); above = above.parent_path()) {
    if (fs::equivalent(above, checkpoint, error)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--offload-dir ", folder.string(), " lies within the checkpoint ",
          checkpoint.string(), ", which is never written. Name another."));
    }
  }
  fs::create_directories(folder, error);
  if (!error) return absl::OkStatus();
  return absl::ErrnoToStatus(
      error.value(), absl::StrCat("--offload-dir \"", folder.string(), "\""));
}

}  // namespace amoeba::client
