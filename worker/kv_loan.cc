#include "worker/kv_loan.h"

#include <algorithm>
#include <span>
#include <utility>

#include "kernels/host_stream.h"

namespace amoeba {

KvLoan::KvLoan(Footprint footprint, const MemoryPlan& plan, std::byte* kv_pool,
               ExpertCache& cache)
    : footprint_(std::move(footprint)),
      plan_(plan),
      kv_pool_(kv_pool),
      cache_(cache) {}

void KvLoan::Reach(int pages) {
  if (pages <= 0 || pages > plan_.kv_pages) pages = plan_.kv_pages;
  most_pages_ = std::max(most_pages_, pages);
  kept_pages_ = std::max(kept_pages_, pages);
  if (++steps_ == kPatientSteps) {
    if (most_pages_ < kept_pages_) {
      const int64_t bytes = footprint_.layout.page_bytes;
      ReleaseHost(std::span(kv_pool_, plan_.kv_pages * bytes)
                      .subspan(most_pages_ * bytes));
    }
    kept_pages_ = std::exchange(most_pages_, 0);
    steps_ = 0;
  }
  cache_.Limit(SlotsBeside(footprint_, plan_, kept_pages_));
}

}  // namespace amoeba
