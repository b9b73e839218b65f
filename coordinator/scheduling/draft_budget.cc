#include "coordinator/scheduling/draft_budget.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/round.h"

namespace amoeba {
namespace {

// The plain time is measured this often at first, and then again at intervals,
// since it drifts with the context, the expert cache and the machine.
constexpr int kFirstPlainSteps = 2;
constexpr int kMostStepsSincePlain = 16;
constexpr double kPlainKept = 0.75;

// Until it is measured. The weight is that of a few drafted rows.
constexpr double kUsualCost = 0.4;
constexpr double kUsualWeight = 4;
// Noise must not make rows look free.
constexpr double kLeastCost = 0.05;
// Of the measured costs, at each new one. They also fade at each plain step, so
// that drafting is tried again after it has proved too dear.
constexpr double kKept = 1 - 1.0 / 32;
constexpr double kKeptUnused = 1 - 1.0 / 1024;

// Less would be within the error of the estimates.
constexpr double kLeastGain = 1.05;

// 1, 2 and 3, 4 to 7, 8 to 15, and more.
int ClassOf(int count) {
  return std::bit_width<unsigned>(std::min(count, 16)) - 1;
}

}  // namespace

int DraftBudget::Choose(int streams, std::span<const double> chances) const {
  if (streams != streams_ || plain_steps_ < kFirstPlainSteps ||
      steps_since_plain_ >= kMostStepsSincePlain) {
    return 0;
  }
  int best = 0;
  double best_gain = kLeastGain;
  double tokens = streams;
  for (int rows = 1; rows <= std::ssize(chances); ++rows) {
    tokens += chances[rows - 1];
    const double gain = tokens / (streams + rows * RowCost(streams, rows));
    if (gain > best_gain) {
      best = rows;
      best_gain = gain;
    }
  }
  return best;
}

int DraftBudget::Order(int streams, int most, double chance,
                       double token_micros) const {
  if (streams != streams_) return 0;
  const double drafting = streams * token_micros / plain_micros_.ValueOr(1);
  int best = 0;
  double best_gain = kLeastGain;
  double tokens = 1;
  for (int length = 1; length <= most; ++length) {
    tokens = 1 + chance * tokens;
    const double gain =
        tokens / (1 + length * (RowCost(streams, streams * length) + drafting));
    if (gain > best_gain) {
      best = length;
      best_gain = gain;
    }
  }
  return best;
}

void DraftBudget::Observe(int streams, int drafted, int64_t micros) {
  if (micros <= 0) return;
  Costs& costs = costs_[ClassOf(streams)];
  if (drafted > 0) {
    ++steps_since_plain_;
    const double extra = streams * (micros / plain_micros_.ValueOr(1) - 1);
    // One stall, in this step or a plain one, must not decide for long.
    const double cost = std::clamp(extra, -1.0 * drafted, 2.0 * drafted);
    costs.overall.Add(cost, drafted, kKept);
    costs.by_length[ClassOf(CeilDiv(drafted, streams))].Add(cost, drafted,
                                                            kKept);
    return;
  }
  if (std::exchange(streams_, streams) != streams) plain_steps_ = 0;
  // A batch's first step still pays for the experts that a prefill evicted.
  plain_micros_.Add(micros, 1,
                    plain_steps_ < kFirstPlainSteps ? 0 : kPlainKept);
  plain_steps_ = std::min(plain_steps_ + 1, kFirstPlainSteps);
  steps_since_plain_ = 0;
  costs.overall.Add(0, 0, kKeptUnused);
  for (RecentRatio& cost : costs.by_length) cost.Add(0, 0, kKeptUnused);
}

double DraftBudget::RowCost(int streams, int drafted) const {
  const Costs& costs = costs_[ClassOf(streams)];
  const double overall = costs.overall.Towards(kUsualCost, kUsualWeight);
  return std::max(kLeastCost,
                  costs.by_length[ClassOf(CeilDiv(drafted, streams))].Towards(
                      overall, kUsualWeight));
}

}  // namespace amoeba
