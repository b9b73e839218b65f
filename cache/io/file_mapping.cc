#include "cache/io/file_mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/round.h"

namespace amoeba {
namespace {

constexpr int64_t kPageBytes = 4096;
// The page cache may round a file up to this.
constexpr int64_t kHugePageBytes = 2 << 20;

// With a page that lies wholly past the end of the file.
int64_t MappedBytes(int64_t size) {
  return RoundUp(size, kHugePageBytes) + kPageBytes;
}

bool AllCached(std::byte* first_page, int64_t bytes) {
  std::vector<unsigned char> pages(CeilDiv(bytes, kPageBytes));
  return mincore(first_page, bytes, pages.data()) == 0 &&
         std::ranges::all_of(pages,
                             [](unsigned char page) { return page & 1; });
}

}  // namespace

FileMapping::FileMapping(int descriptor) {
  const int64_t size = lseek(descriptor, 0, SEEK_END);
  const int64_t bytes = MappedBytes(size);
  void* mapped = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, descriptor, 0);
  if (mapped == MAP_FAILED) return;
  auto* data = static_cast<std::byte*>(mapped);
  // A kernel that will not say calls every page cached.
  if (AllCached(data + bytes - kPageBytes, kPageBytes)) {
    munmap(data, bytes);
    return;
  }
  data_ = data;
  size_ = size;
}

FileMapping::~FileMapping() {
  if (data_ != nullptr) munmap(data_, MappedBytes(size_));
}

const std::byte* FileMapping::FindCached(int64_t offset, int64_t bytes) const {
  if (offset + bytes > size_) return nullptr;
  const int64_t before = offset % kPageBytes;
  return AllCached(data_ + offset - before, before + bytes) ? data_ + offset
                                                            : nullptr;
}

void FileMapping::Release() const { madvise(data_, size_, MADV_DONTNEED); }

}  // namespace amoeba
