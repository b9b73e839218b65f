#ifndef AMOEBA_BASE_OUTPUT_FILE_H_
#define AMOEBA_BASE_OUTPUT_FILE_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace amoeba {

// A file that is open for writing, from any thread. Errors name it.
class OutputFile {
 public:
  // Makes the file if need be, keeps what it holds, and gives it the size
  // `bytes`. The room is taken at once, so later writes cannot lack it.
  static absl::StatusOr<std::unique_ptr<OutputFile>> Open(
      const std::filesystem::path& path, int64_t bytes);

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  absl::Status Write(int64_t offset, std::span<const std::byte> bytes) const;
  // Returns once all that was written would outlast a power cut.
  absl::Status Sync() const;

 private:
  OutputFile(std::string path, int descriptor);

  const std::string path_;
  const int descriptor_;
};

// Whenever this is interrupted, `path` has its old contents or all of the new.
absl::Status ReplaceFile(const std::filesystem::path& path,
                         std::string_view contents);

}  // namespace amoeba

#endif  // AMOEBA_BASE_OUTPUT_FILE_H_
