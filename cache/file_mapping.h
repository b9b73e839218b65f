#ifndef AMOEBA_CACHE_FILE_MAPPING_H_
#define AMOEBA_CACHE_FILE_MAPPING_H_

#include <cstddef>
#include <cstdint>

namespace amoeba {

// A read-only view of what the page cache holds of a file. Thread-safe.
class FileMapping {
 public:
  // A file that cannot be mapped has nothing cached.
  explicit FileMapping(int descriptor);
  FileMapping(const FileMapping&) = delete;
  FileMapping& operator=(const FileMapping&) = delete;
  ~FileMapping();

  // Returns null if any of the bytes would have to come from the disk.
  const std::byte* FindCached(int64_t offset, int64_t bytes) const;

  // Takes the pages that were used out of this process's resident memory.
  void Release() const;

 private:
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_FILE_MAPPING_H_
