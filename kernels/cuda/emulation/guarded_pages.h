#ifndef AMOEBA_KERNELS_CUDA_EMULATION_GUARDED_PAGES_H_
#define AMOEBA_KERNELS_CUDA_EMULATION_GUARDED_PAGES_H_

#include <glog/logging.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/round.h"

namespace amoeba::cuda::emulation {

// Bytes of this make NaNs of every width, and negative indices.
inline constexpr int kPoison = 0xFF;

// At least `size` bytes, in whole pages between two that may not be touched.
class GuardedPages {
 public:
  explicit GuardedPages(int64_t size) {
    const int64_t usable = RoundUp(size, page_);
    void* start = mmap(nullptr, usable + 2 * page_, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    PCHECK(start != MAP_FAILED);
    bytes_ = std::span(static_cast<std::byte*>(start) + page_, usable);
    PCHECK(mprotect(bytes_.data(), usable, PROT_READ | PROT_WRITE) == 0);
  }
  GuardedPages(const GuardedPages&) = delete;
  GuardedPages& operator=(const GuardedPages&) = delete;
  ~GuardedPages() { munmap(bytes_.data() - page_, bytes_.size() + 2 * page_); }

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  const int64_t page_ = getpagesize();
  std::span<std::byte> bytes_;
};

}  // namespace amoeba::cuda::emulation

#endif  // AMOEBA_KERNELS_CUDA_EMULATION_GUARDED_PAGES_H_
