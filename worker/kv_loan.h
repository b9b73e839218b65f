#ifndef AMOEBA_WORKER_KV_LOAN_H_
#define AMOEBA_WORKER_KV_LOAN_H_

#include <cstddef>

#include "cache/tiers/expert_cache.h"
#include "worker/memory/memory_plan.h"

namespace amoeba {

// Lends the memory of the KV pages that hold nothing to the expert cache, and
// takes it back before a step needs them. Not thread-safe.
class KvLoan {
 public:
  // The reach must stay lower for this long before its memory is lent, since
  // the pages of a draft come and go with each step.
  static constexpr int kPatientSteps = 32;

  // `cache` was made with the slots that fit beside an empty pool. It and
  // `kv_pool` outlive the loan.
  KvLoan(Footprint footprint, const MemoryPlan& plan, std::byte* kv_pool,
         ExpertCache& cache);

  // Call it with each `StepPlan::kv_reach`, before any page is touched.
  void Reach(int pages);

 private:
  const Footprint footprint_;
  const MemoryPlan plan_;
  std::byte* const kv_pool_;
  ExpertCache& cache_;
  int kept_pages_ = 0;
  // Since the last look at what could be lent.
  int steps_ = 0;
  int most_pages_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_KV_LOAN_H_
