#include "base/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace amoeba {
namespace {

absl::StatusOr<std::string> ReadToEnd(int fd, const std::string& name,
                                      int64_t max_bytes) {
  std::string contents;
  char buffer[1 << 16];
  while (true) {
    const ssize_t count = read(fd, buffer, sizeof buffer);
    if (count == 0) return contents;
    if (count < 0) {
      if (errno == EINTR) continue;
      return absl::ErrnoToStatus(errno, name);
    }
    if (std::ssize(contents) + count > max_bytes) {
      return absl::InvalidArgumentError(absl::StrCat(
          name, " is larger than the limit of ", max_bytes, " bytes"));
    }
    contents.append(buffer, count);
  }
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path,
                                     int64_t max_bytes) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return absl::ErrnoToStatus(errno, path.string());
  const absl::Cleanup closer = [fd] { close(fd); };
  return ReadToEnd(fd, path.string(), max_bytes);
}

absl::StatusOr<std::string> ReadStandardInput(int64_t max_bytes) {
  return ReadToEnd(STDIN_FILENO, "standard input", max_bytes);
}

}  // namespace amoeba
