#ifndef AMOEBA_WORKER_LAYERS_MISS_BALANCE_H_
#define AMOEBA_WORKER_LAYERS_MISS_BALANCE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "cache/policy/expert_id.h"

namespace amoeba {

// Divides a layer's misses between the CPU and the link to the device, so that
// both finish together. It has no clock. Not thread-safe.
class MissBalance {
 public:
  // The CPU takes at most this many rows of a layer, over all its experts.
  static constexpr int kMaxRows = 64;

  // Until it is timed, the CPU counts as being as fast as the link.
  explicit MissBalance(double link_bytes_per_second)
      : link_rate_(link_bytes_per_second), cpu_rate_(link_bytes_per_second) {}

  // Returns the CPU's experts, which last until the next call.
  std::span<const int32_t> Choose(std::span<const ExpertDemand> misses,
                                  int64_t expert_bytes);

  // Reports how long the CPU took over those.
  void Observe(double seconds);

 private:
  const double link_rate_;
  double cpu_rate_;
  double chosen_work_ = 0;  // In bytes, as if memory were the only limit.
  // How much longer the CPU has lately been busy than the link. Carrying that
  // over has some misses copied however fast the CPU is, so the cache adapts.
  double cpu_lead_ = 0;
  std::vector<ExpertDemand> by_rows_;
  std::vector<int32_t> chosen_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_MISS_BALANCE_H_
