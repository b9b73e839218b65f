#include "coordinator/cluster/sharding.h"

#include <algorithm>
#include <vector>

namespace amoeba {
namespace {

// Hands one expert to the newcomer that is owed most, from the rank that has
// most in excess, if that brings the two closer.
bool MoveToNewcomer(std::span<const Shareholder> ranks, std::span<double> owed,
                    std::span<int32_t> owners) {
  int32_t taker = kNoRank;
  for (int32_t rank = 0; rank < std::ssize(ranks); ++rank) {
    if (ranks[rank].old_rank == kNoRank &&
        (taker == kNoRank || owed[rank] > owed[taker])) {
      taker = rank;
    }
  }
  int32_t& giver =
      *std::ranges::min_element(owners, {}, [&](int32_t r) { return owed[r]; });
  // The margin keeps rounding from passing an expert to and fro.
  if (taker == kNoRank || owed[taker] - owed[giver] < 1.001) return false;
  ++owed[giver];
  --owed[taker];
  giver = taker;
  return true;
}

}  // namespace

void Recall(std::span<const std::vector<int32_t>> shard, int32_t rank,
            Placement& placement) {
  for (size_t i = 0; i < std::min(shard.size(), placement.owners.size()); ++i) {
    std::vector<int32_t>& owners = placement.owners[i];
    for (const int32_t expert : shard[i]) {
      if (expert >= 0 && expert < std::ssize(owners)) owners[expert] = rank;
    }
  }
}

Placement Reshard(const Placement& old, std::span<const Shareholder> ranks) {
  double total_weight = 0;
  for (const Shareholder& rank : ranks) total_weight += rank.weight;

  Placement placement = {.version = old.version + 1, .owners = old.owners};
  std::vector<double> owed(ranks.size());  // Experts, over the layers so far.
  for (std::vector<int32_t>& owners : placement.owners) {
    if (owners.empty()) continue;
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      owed[rank] += static_cast<double>(owners.size()) * ranks[rank].weight /
                    total_weight;
    }
    for (int32_t& owner : owners) {
      const auto it = std::ranges::find(ranks, owner, &Shareholder::old_rank);
      if (owner == kNoRank || it == ranks.end()) {
        owner = kNoRank;
      } else {
        owner = static_cast<int32_t>(it - ranks.begin());
        --owed[owner];
      }
    }
    for (int32_t& owner : owners) {
      if (owner != kNoRank) continue;
      owner =
          static_cast<int32_t>(std::ranges::max_element(owed) - owed.begin());
      --owed[owner];
    }
    while (MoveToNewcomer(ranks, owed, owners)) {
    }
  }
  return placement;
}

}  // namespace amoeba
