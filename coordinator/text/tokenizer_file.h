#ifndef AMOEBA_COORDINATOR_TEXT_TOKENIZER_FILE_H_
#define AMOEBA_COORDINATOR_TEXT_TOKENIZER_FILE_H_

#include <filesystem>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace amoeba {

// Also true of a broken link, which is damage to report and not an absence.
bool IsPresent(const std::filesystem::path& path);

// The contents without a byte-order mark. Refuses a Git LFS pointer.
absl::StatusOr<std::string> ReadTokenizerFile(
    const std::filesystem::path& path);

// `status`, with `path` before its message if it is an error.
absl::Status InFile(const std::filesystem::path& path,
                    const absl::Status& status);

template <typename T>
absl::StatusOr<T> InFile(const std::filesystem::path& path,
                         absl::StatusOr<T> result) {
  if (!result.ok()) return InFile(path, result.status());
  return result;
}

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_TOKENIZER_FILE_H_
