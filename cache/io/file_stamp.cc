#include "cache/io/file_stamp.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/checksum.h"
#include "cache/io/read_lease.h"

namespace amoeba {
namespace {

// Twice the kernel's longest tick.
constexpr absl::Duration kFineFileTime = absl::Milliseconds(20);

}  // namespace

absl::StatusOr<FileStamp> StampFiles(std::span<const std::string> paths) {
  FileStamp stamp;
  std::string facts;
  for (const std::string& path : paths) {
    // Opening it makes NFS ask its server.
    const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return absl::ErrnoToStatus(errno, path);
    const absl::Cleanup closer = [descriptor] { close(descriptor); };
    // A write through a mapping sets the times only if its page was clean.
    if (HasWriter(descriptor)) fdatasync(descriptor);
    struct stat file = {};
    if (fstat(descriptor, &file) != 0) return absl::ErrnoToStatus(errno, path);
    absl::StrAppend(&facts, file.st_dev, " ", file.st_ino, " ", file.st_size,
                    " ", file.st_mtim.tv_sec, ".", file.st_mtim.tv_nsec, " ",
                    file.st_ctim.tv_sec, ".", file.st_ctim.tv_nsec, "\n");
    stamp.settles_at = std::max(
        stamp.settles_at,
        absl::TimeFromTimespec(file.st_ctim) +
            (file.st_ctim.tv_nsec == 0 ? kCoarsestFileTime : kFineFileTime));
  }
  stamp.value = absl::StrCat(absl::Hex(Checksum::Of(facts), absl::kZeroPad16));
  return stamp;
}

}  // namespace amoeba
