#ifndef AMOEBA_CACHE_IO_FILE_MAPPING_H_
#define AMOEBA_CACHE_IO_FILE_MAPPING_H_

#include <cstddef>
#include <cstdint>

namespace amoeba {

// A read-only view of what the page cache holds of a file. Thread-safe.
class FileMapping {
 public:
  explicit FileMapping(int descriptor);
  FileMapping(const FileMapping&) = delete;
  FileMapping& operator=(const FileMapping&) = delete;
  ~FileMapping();

  // False if the file cannot be mapped, or the kernel will not say what it has
  // cached, as for a file that this process neither owns nor may write.
  bool sees_cache() const { return data_ != nullptr; }

  // Returns null if any of the bytes might have to come from the disk.
  const std::byte* FindCached(int64_t offset, int64_t bytes) const;

  // Takes the pages that were used out of this process's resident memory.
  void Release() const;

 private:
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_IO_FILE_MAPPING_H_
