#include "base/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace amoeba {
namespace {

absl::Status WriteError(int error, const std::string& path) {
  return absl::ErrnoToStatus(error, "cannot write " + path);
}

}  // namespace

OutputFile::OutputFile(std::string path, int descriptor)
    : path_(std::move(path)), descriptor_(descriptor) {}

OutputFile::~OutputFile() { close(descriptor_); }

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Open(
    const std::filesystem::path& path, int64_t bytes) {
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return WriteError(errno, path.native());
  std::unique_ptr<OutputFile> file(new OutputFile(path, descriptor));
  if (ftruncate(descriptor, bytes) != 0) return WriteError(errno, file->path_);
  const int error = bytes > 0 ? posix_fallocate(descriptor, 0, bytes) : 0;
  if (error != 0) return WriteError(error, file->path_);
  return file;
}

absl::Status OutputFile::Write(int64_t offset,
                               std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return WriteError(errno, path_);
    bytes = bytes.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Sync() const {
  return fsync(descriptor_) == 0 ? absl::OkStatus() : WriteError(errno, path_);
}

absl::Status ReplaceFile(const std::filesystem::path& path,
                         std::string_view contents) {
  // Writers in different containers may have the same process id.
  const std::string draft =
      absl::StrCat(path.string(), ".", std::random_device()(), ".tmp");
  const absl::Cleanup remover = [&draft] { unlink(draft.c_str()); };
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> file,
                        OutputFile::Open(draft, std::ssize(contents)));
  ABSL_RETURN_IF_ERROR(file->Write(0, std::as_bytes(std::span(contents))));
  ABSL_RETURN_IF_ERROR(file->Sync());
  if (std::rename(draft.c_str(), path.c_str()) == 0) return absl::OkStatus();
  return WriteError(errno, path.native());
}

}  // namespace amoeba
