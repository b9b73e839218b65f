#ifndef AMOEBA_COORDINATOR_PAGE_POOL_H_
#define AMOEBA_COORDINATOR_PAGE_POOL_H_

#include <cstdint>
#include <functional>
#include <queue>
#include <span>
#include <vector>

namespace amoeba {

// The ids of one worker's KV pages. The lowest free id goes out first, so pages
// that were never needed never become resident. Not thread-safe.
class PagePool {
 public:
  explicit PagePool(int32_t size) : size_(size) {}

  // Requires a free page.
  int32_t Take();
  void Return(std::span<const int32_t> pages);

  int32_t used() const {
    return untouched_ - static_cast<int32_t>(returned_.size());
  }
  int32_t free() const { return size_ - used(); }

 private:
  int32_t size_;
  int32_t untouched_ = 0;  // Ids from here on have never gone out.
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> returned_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_PAGE_POOL_H_
