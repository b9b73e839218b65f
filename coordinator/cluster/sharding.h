#ifndef AMOEBA_COORDINATOR_CLUSTER_SHARDING_H_
#define AMOEBA_COORDINATOR_CLUSTER_SHARDING_H_

#include <cstdint>
#include <span>

#include "model/protocol/placement.h"

namespace amoeba {

inline constexpr int32_t kNoRank = -1;

// A rank of the new epoch.
struct Shareholder {
  int32_t old_rank = kNoRank;  // In the placement that it had a part in.
  double weight = 1;
};

// Gives `rank` the experts of a `Loaded::shard`, and ignores any that the model
// lacks.
void Recall(std::span<const std::vector<int32_t>> shard, int32_t rank,
            Placement& placement);

// The next version of `old`, in which each rank has about its weight's share of
// every layer. Remainders carry from layer to layer, which spreads a dense
// model too. Caches stay warm: an expert moves only if its owner is gone, or to
// a newcomer. Before the first placement, every owner in `old` is `kNoRank`.
Placement Reshard(const Placement& old, std::span<const Shareholder> ranks);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CLUSTER_SHARDING_H_
