#ifndef AMOEBA_MODEL_FORMATS_BINARY_READER_H_
#define AMOEBA_MODEL_FORMATS_BINARY_READER_H_

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"

namespace amoeba {

// Reads the header of a weight file. Lengths may come straight from the file:
// they are checked before anything is allocated. Errors name the file.
class BinaryReader {
 public:
  // Nothing that is read for a header adds up to more than this.
  static constexpr int64_t kMaxBytes = int64_t{128} << 20;

  // Refuses what is not a regular file, and a Git LFS pointer.
  static absl::StatusOr<BinaryReader> Open(const std::filesystem::path& path);

  int64_t size() const { return size_; }
  int64_t position() const { return position_; }
  void Seek(int64_t position);

  // Appends `count` items of `item_bytes` each to `out`.
  absl::Status Append(uint64_t count, int item_bytes, std::string& out);

  // A little-endian number.
  template <typename T>
  absl::StatusOr<T> Read() {
    T value;
    ABSL_RETURN_IF_ERROR(CheckRoom(1, sizeof value));
    ABSL_RETURN_IF_ERROR(Fill(reinterpret_cast<char*>(&value), sizeof value));
    return value;
  }

 private:
  BinaryReader() = default;

  absl::Status CheckRoom(uint64_t count, int item_bytes) const;
  absl::Status Fill(char* out, int64_t bytes);

  std::string path_;
  std::ifstream stream_;
  int64_t size_ = 0;
  int64_t position_ = 0;
  int64_t bytes_read_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_BINARY_READER_H_
