#ifndef AMOEBA_COORDINATOR_SCHEDULING_DRAFT_BUDGET_H_
#define AMOEBA_COORDINATOR_SCHEDULING_DRAFT_BUDGET_H_

#include <array>
#include <cstdint>
#include <span>

#include "coordinator/scheduling/recent_ratio.h"

namespace amoeba {

// Decides how many drafted rows a decoding step should carry, from the measured
// times of steps with and without them. Not thread-safe.
//
// A drafted row's cost is counted in decode rows of the same batch. It is small
// where a step mostly reads weights that all rows share. It nears 1 where each
// row brings its own experts from a disk, or the cores are busy with many
// streams, and then no guess is good enough.
class DraftBudget {
 public:
  // `chances` says, in descending order, how likely each row on offer is to
  // yield a token. Returns how many of them give the most tokens a second.
  int Choose(int streams, std::span<const double> chances) const;

  // The best length, up to `most`, for each stream's next draft, if a token is
  // right with `chance` and takes `token_micros` to draft.
  int Order(int streams, int most, double chance, double token_micros) const;

  // A step of one decode row for each of `streams`, and `drafted` more rows.
  void Observe(int streams, int drafted, int64_t micros);
  // Any other step. The batch is changing, so its plain time is unknown.
  void Interrupt() { streams_ = 0; }

 private:
  static constexpr int kClasses = 5;

  // Of a drafted row, for one class of the number of streams.
  struct Costs {
    RecentRatio overall;
    std::array<RecentRatio, kClasses> by_length;  // Of the average draft.
  };

  double RowCost(int streams, int drafted) const;

  std::array<Costs, kClasses> costs_;
  // Steps without drafts, in the present batch.
  int streams_ = 0;
  RecentRatio plain_micros_;
  int plain_steps_ = 0;
  int steps_since_plain_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_DRAFT_BUDGET_H_
