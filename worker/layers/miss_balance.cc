#include "worker/layers/miss_balance.h"

#include <algorithm>
#include <cmath>

namespace amoeba {
namespace {

// Up to this many rows, an expert takes the CPU as long as reading it does.
constexpr double kFreeRows = 4;

// The weight of the latest timing.
constexpr double kGain = 1.0 / 8;
// A CPU that gets no work is not timed, so its bad name fades at this rate.
constexpr double kForgiveness = 1.0 / 1024;

}  // namespace

std::span<const int32_t> MissBalance::Choose(
    std::span<const ExpertDemand> misses, int64_t expert_bytes) {
  by_rows_.assign(misses.begin(), misses.end());
  std::ranges::sort(by_rows_, {}, &ExpertDemand::rows);
  chosen_.clear();
  chosen_work_ = 0;
  const auto bytes = static_cast<double>(expert_bytes);
  double cpu = cpu_lead_;
  double link = 0;
  int rows = 0;
  // The CPU takes experts with few rows, and the link those with many.
  for (std::span<const ExpertDemand> left = by_rows_; !left.empty();) {
    const ExpertDemand& next = left.front();
    const double work = bytes * std::max(1.0, next.rows / kFreeRows);
    if (rows + next.rows <= kMaxRows &&
        cpu + work / cpu_rate_ <= link + bytes / link_rate_) {
      chosen_.push_back(next.expert);
      chosen_work_ += work;
      cpu += work / cpu_rate_;
      rows += next.rows;
      left = left.subspan(1);
    } else {
      link += bytes / link_rate_;
      left = left.first(left.size() - 1);
    }
  }
  cpu_lead_ = std::max(0.0, cpu - link);
  if (chosen_.empty() && cpu_rate_ < link_rate_) {
    cpu_rate_ = std::lerp(cpu_rate_, link_rate_, kForgiveness);
  }
  return chosen_;
}

void MissBalance::Observe(double seconds) {
  cpu_rate_ = std::lerp(cpu_rate_, chosen_work_ / seconds, kGain);
}

}  // namespace amoeba
