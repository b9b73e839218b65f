#include "coordinator/page_pool.h"

#include "glog/logging.h"

namespace amoeba {

int32_t PagePool::Take() {
  CHECK_GT(free(), 0);
  if (returned_.empty()) return untouched_++;
  const int32_t page = returned_.top();
  returned_.pop();
  return page;
}

void PagePool::Return(std::span<const int32_t> pages) {
  for (const int32_t page : pages) returned_.push(page);
}

}  // namespace amoeba
