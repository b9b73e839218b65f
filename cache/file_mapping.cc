#include "cache/file_mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/round.h"

namespace amoeba {

FileMapping::FileMapping(int descriptor) {
  const int64_t size = lseek(descriptor, 0, SEEK_END);
  void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (data == MAP_FAILED) return;
  data_ = static_cast<std::byte*>(data);
  size_ = size;
}

FileMapping::~FileMapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

const std::byte* FileMapping::FindCached(int64_t offset, int64_t bytes) const {
  if (offset + bytes > size_) return nullptr;
  const int64_t before = offset % getpagesize();
  std::vector<unsigned char> pages(CeilDiv(before + bytes, getpagesize()));
  const bool cached =
      mincore(data_ + offset - before, before + bytes, pages.data()) == 0 &&
      std::ranges::all_of(pages, [](unsigned char page) { return page & 1; });
  return cached ? data_ + offset : nullptr;
}

void FileMapping::Release() const { madvise(data_, size_, MADV_DONTNEED); }

}  // namespace amoeba
