#ifndef AMOEBA_COORDINATOR_CLUSTER_REBALANCER_H_
#define AMOEBA_COORDINATOR_CLUSTER_REBALANCER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "model/protocol/placement.h"

namespace amoeba {

// Keeps count of the rows that each expert runs, and evens out the ranks' work.
// Not thread-safe.
//
// It only swaps experts of one layer, so each shard keeps the size that its
// worker's memory earned it. A layer takes as long as its slowest rank. A swap
// is made if, over the rows seen, it would have saved that rank more than the
// two cold loads that it causes.
class Rebalancer {
 public:
  struct Options {
    int interval_steps = 256;  // Between looks at the load; 0 is never.
    // How far the slowest rank of a layer must be above the average.
    double min_skew = 0.1;
    // Loading an expert takes as long as running this many rows through it.
    double move_cost_rows = 64;
  };

  Rebalancer(const Options& options, std::span<const int> experts_per_layer);

  // Adds a `StepResult::expert_rows`.
  void Observe(std::span<const std::vector<int32_t>> expert_rows);

  // Call after each step, with the ranks' relative speeds. Returns whether it
  // changed `placement` and its version.
  bool AfterStep(std::span<const double> speeds, Placement& placement);

 private:
  bool SwapOnce(std::span<const double> rows, std::span<const double> speeds,
                std::span<int32_t> owners) const;

  Options options_;
  std::vector<std::vector<double>> rows_;  // [layer][expert], fading.
  int64_t steps_ = 0;                      // Since the last look.
  bool has_news_ = false;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CLUSTER_REBALANCER_H_
