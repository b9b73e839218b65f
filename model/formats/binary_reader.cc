#include "model/formats/binary_reader.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <string_view>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace amoeba {

static_assert(std::endian::native == std::endian::little);

absl::StatusOr<BinaryReader> BinaryReader::Open(
    const std::filesystem::path& path) {
  BinaryReader reader;
  reader.path_ = path.string();
  std::error_code error;
  reader.size_ = static_cast<int64_t>(std::filesystem::file_size(path, error));
  if (error == std::errc::not_supported) {
    return absl::InvalidArgumentError(
        absl::StrCat(reader.path_, " is not a regular file"));
  }
  if (error) return absl::ErrnoToStatus(error.value(), reader.path_);
  reader.stream_.open(path, std::ios::binary);
  if (!reader.stream_) return absl::ErrnoToStatus(errno, reader.path_);

  constexpr std::string_view kLfsPointer = "version https://git-lfs";
  std::string start;
  ABSL_RETURN_IF_ERROR(reader.Append(
      std::min<int64_t>(reader.size_, kLfsPointer.size()), 1, start));
  if (start == kLfsPointer) {
    return absl::FailedPreconditionError(absl::StrCat(
        reader.path_,
        " is a Git LFS pointer, not the weights. Run `git lfs pull` in its "
        "repository."));
  }
  reader.Seek(0);
  return reader;
}

void BinaryReader::Seek(int64_t position) {
  position_ = std::min(position, size_);
  stream_.seekg(position_);
}

absl::Status BinaryReader::Append(uint64_t count, int item_bytes,
                                  std::string& out) {
  ABSL_RETURN_IF_ERROR(CheckRoom(count, item_bytes));
  const auto bytes = static_cast<int64_t>(count) * item_bytes;
  out.resize(out.size() + bytes);
  return Fill(out.data() + out.size() - bytes, bytes);
}

absl::Status BinaryReader::CheckRoom(uint64_t count, int item_bytes) const {
  if (count > static_cast<uint64_t>((size_ - position_) / item_bytes)) {
    return absl::DataLossError(absl::StrCat(
        path_, " is truncated or damaged: its header runs past its ", size_,
        " bytes. Download it again."));
  }
  if (count > static_cast<uint64_t>((kMaxBytes - bytes_read_) / item_bytes)) {
    return absl::InvalidArgumentError(
        absl::StrCat(path_, " has a header larger than the limit of ",
                     kMaxBytes >> 20, " MiB"));
  }
  return absl::OkStatus();
}

absl::Status BinaryReader::Fill(char* out, int64_t bytes) {
  if (!stream_.read(out, bytes)) {
    return absl::DataLossError(
        absl::StrCat(path_, " cannot be read at byte ", position_));
  }
  position_ += bytes;
  bytes_read_ += bytes;
  return absl::OkStatus();
}

}  // namespace amoeba
