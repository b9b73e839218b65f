#ifndef AMOEBA_CACHE_PREFETCH_LEDGER_H_
#define AMOEBA_CACHE_PREFETCH_LEDGER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "cache/expert_id.h"

namespace amoeba {

// Scores guesses at a layer's misses against what it then demands, and so knows
// whether loading them early pays. Guesses count whether they were loaded or
// not, so it notices when they have become good again. Not thread-safe.
class PrefetchLedger {
 public:
  // Replaces the open guesses, which are for one layer.
  void Guess(std::span<const ExpertId> ids);
  // Notes a read that began before any demand for it.
  void Read(ExpertId id, int64_t bytes);
  // Closes the open guesses. Those for another layer were wrong.
  void Settle(int layer, std::span<const ExpertDemand> demands);

  bool pays() const;
  int64_t useful_bytes() const { return useful_bytes_; }
  int64_t wasted_bytes() const { return wasted_bytes_; }

 private:
  struct Entry {
    ExpertId id;
    int64_t bytes = 0;
  };

  std::vector<Entry> open_;
  float accuracy_ = 1;  // Of the latest guesses.
  int64_t useful_bytes_ = 0;
  int64_t wasted_bytes_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_PREFETCH_LEDGER_H_
