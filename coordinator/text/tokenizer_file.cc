#include "coordinator/text/tokenizer_file.h"

#include <string_view>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/file.h"

namespace amoeba {

bool IsPresent(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::symlink_status(path, error).type() !=
         std::filesystem::file_type::not_found;
}

absl::StatusOr<std::string> ReadTokenizerFile(
    const std::filesystem::path& path) {
  constexpr int64_t kMaxBytes = int64_t{256} << 20;
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  ABSL_ASSIGN_OR_RETURN(std::string contents, ReadFile(path, kMaxBytes));
  if (contents.starts_with(kByteOrderMark)) {
    contents.erase(0, kByteOrderMark.size());
  }
  if (contents.starts_with("version https://git-lfs")) {
    return absl::InvalidArgumentError(absl::StrCat(
        path.string(),
        " is a Git LFS pointer. Fetch the file with `git lfs pull`."));
  }
  return contents;
}

absl::Status InFile(const std::filesystem::path& path,
                    const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(path.string(), ": ", status.message())};
}

}  // namespace amoeba
