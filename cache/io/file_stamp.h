#ifndef AMOEBA_CACHE_IO_FILE_STAMP_H_
#define AMOEBA_CACHE_IO_FILE_STAMP_H_

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace amoeba {

// Stands for the contents of some files, without reading them. No program can
// set a change time, so a write shows even if the modification time is put
// back. Equal contents may well have different stamps.
struct FileStamp {
  // A hash of each file's device, inode, size and times.
  std::string value;
  // The files' clock is coarse, so a write before this time might leave `value`
  // as it is. It vouches only for what is read later.
  absl::Time settles_at = absl::InfinitePast();
};

// The most by which `settles_at` lies ahead, if the files' clock is right.
inline constexpr absl::Duration kCoarsestFileTime = absl::Milliseconds(2050);

absl::StatusOr<FileStamp> StampFiles(std::span<const std::string> paths);

}  // namespace amoeba

#endif  // AMOEBA_CACHE_IO_FILE_STAMP_H_
