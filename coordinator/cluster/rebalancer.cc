#include "coordinator/cluster/rebalancer.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace amoeba {
namespace {

// Bounds the pause for thinking, and the burst of loads that follows.
constexpr int kMaxSwapsPerLayer = 4;

}  // namespace

Rebalancer::Rebalancer(const Options& options,
                       std::span<const int> experts_per_layer)
    : options_(options) {
  for (const int experts : experts_per_layer) rows_.emplace_back(experts);
}

void Rebalancer::Observe(std::span<const std::vector<int32_t>> expert_rows) {
  for (size_t layer = 0; layer < std::min(rows_.size(), expert_rows.size());
       ++layer) {
    const std::vector<int32_t>& rows = expert_rows[layer];
    for (size_t i = 0; i < std::min(rows_[layer].size(), rows.size()); ++i) {
      rows_[layer][i] += rows[i];
    }
    has_news_ = true;
  }
}

bool Rebalancer::AfterStep(std::span<const double> speeds,
                           Placement& placement) {
  if (options_.interval_steps == 0 || ++steps_ < options_.interval_steps ||
      !has_news_) {
    return false;
  }
  steps_ = 0;
  has_news_ = false;
  bool changed = false;
  for (size_t layer = 0; layer < rows_.size(); ++layer) {
    for (int swaps = 0; swaps < kMaxSwapsPerLayer &&
                        SwapOnce(rows_[layer], speeds, placement.owners[layer]);
         ++swaps) {
      changed = true;
    }
    for (double& rows : rows_[layer]) rows /= 2;
  }
  if (changed) ++placement.version;
  return changed;
}

bool Rebalancer::SwapOnce(std::span<const double> rows,
                          std::span<const double> speeds,
                          std::span<int32_t> owners) const {
  std::vector<double> times(speeds.size());
  for (size_t expert = 0; expert < rows.size(); ++expert) {
    times[owners[expert]] += rows[expert] / speeds[owners[expert]];
  }
  const auto slowest = std::ranges::max_element(times) - times.begin();
  const double even = std::reduce(rows.begin(), rows.end()) /
                      std::reduce(speeds.begin(), speeds.end());
  if (times[slowest] <= even * (1 + options_.min_skew)) return false;

  double best = times[slowest] - 2 * options_.move_cost_rows / speeds[slowest];
  std::pair<size_t, size_t> swap;
  for (size_t hot = 0; hot < rows.size(); ++hot) {
    if (owners[hot] != slowest) continue;
    for (size_t cold = 0; cold < rows.size(); ++cold) {
      const int32_t other = owners[cold];
      if (other == slowest) continue;
      const double moved = rows[hot] - rows[cold];
      const double time = std::max(times[slowest] - moved / speeds[slowest],
                                   times[other] + moved / speeds[other]);
      if (time < best) {
        best = time;
        swap = {hot, cold};
      }
    }
  }
  std::swap(owners[swap.first], owners[swap.second]);
  return swap.first != swap.second;
}

}  // namespace amoeba
