#include "cache/trace/replay.h"

#include <cstdint>
#include <numeric>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "cache/policy/eviction_policy.h"
#include "cache/policy/slot_table.h"

namespace amoeba {
namespace {

// The experts of all demands in turn, numbered across the layers.
std::vector<int> Uses(const Trace& trace) {
  std::vector<int> uses;
  for (const auto& [layer, demands] : trace.visits) {
    for (const ExpertDemand& demand : demands) {
      uses.push_back(layer * trace.experts + demand.expert);
    }
  }
  return uses;
}

// Replays caches that, after each visit, keep the experts of the highest rank.
// An expert gets `ranks[i]` at the ith of the `Uses`.
double HitRateByRank(const Trace& trace, const std::vector<int64_t>& ranks,
                     int pools, int slots_each) {
  std::vector<std::set<std::pair<int64_t, int>>> kept(pools);
  std::vector<int64_t> rank_of(static_cast<size_t>(trace.layers) *
                               trace.experts);
  int64_t hits = 0;
  for (auto rank = ranks.begin(); const auto& [layer, demands] : trace.visits) {
    auto& pool = kept[layer % pools];
    for (const ExpertDemand& demand : demands) {
      const int key = layer * trace.experts + demand.expert;
      hits += static_cast<int64_t>(pool.erase({rank_of[key], key}));
      pool.emplace(rank_of[key] = *rank++, key);
    }
    while (std::ssize(pool) > slots_each) pool.erase(pool.begin());
  }
  return static_cast<double>(hits) / static_cast<double>(ranks.size());
}

}  // namespace

double HitRate(const Trace& trace, int slots) {
  EvictionPolicy policy(trace.layers, trace.experts);
  SlotTable table(slots, trace.layers, trace.experts, policy);
  std::vector<Lease> wave;
  const auto end_wave = [&] {
    for (const Lease& lease : wave) table.Release(lease);
    wave.clear();
  };
  double hits = 0;
  double uses = 0;
  std::vector<ExpertId> misses;
  for (const auto& [layer, demands] : trace.visits) {
    policy.Observe(layer, demands);
    misses.clear();
    for (const ExpertDemand& demand : demands) {
      const ExpertId id = {layer, demand.expert};
      const std::optional<Lease> lease = table.TryAcquire(id);
      lease ? wave.push_back(*lease) : misses.push_back(id);
    }
    hits += static_cast<double>(wave.size());
    uses += static_cast<double>(demands.size());
    for (const ExpertId id : misses) {
      if (table.available() == 0) end_wave();
      table.BeginLoad(id);
      table.FinishLoad(id, true);
      wave.push_back(*table.TryAcquire(id));
    }
    end_wave();
  }
  return hits / uses;
}

double LruHitRate(const Trace& trace, int slots, bool per_layer) {
  std::vector<int64_t> times(Uses(trace).size());
  std::iota(times.begin(), times.end(), 0);
  const int pools = per_layer ? trace.layers : 1;
  return HitRateByRank(trace, times, pools, slots / pools);
}

double OptimalHitRate(const Trace& trace, int slots) {
  const std::vector<int> uses = Uses(trace);
  std::vector<int64_t> next_use(
      static_cast<size_t>(trace.layers) * trace.experts, std::ssize(uses));
  std::vector<int64_t> ranks(uses.size());
  for (int64_t i = std::ssize(uses) - 1; i >= 0; --i) {
    ranks[i] = -std::exchange(next_use[uses[i]], i);
  }
  return HitRateByRank(trace, ranks, 1, slots);
}

}  // namespace amoeba
