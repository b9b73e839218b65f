#ifndef AMOEBA_COORDINATOR_SCHEDULING_DRAFT_JUDGE_H_
#define AMOEBA_COORDINATOR_SCHEDULING_DRAFT_JUDGE_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "coordinator/scheduling/drafter.h"
#include "coordinator/scheduling/recent_ratio.h"
#include "model/protocol/step_plan.h"

namespace amoeba {

// Learns how far the drafts of the workers' drafter can be trusted, and what
// they cost. Not thread-safe.
class DraftJudge {
 public:
  // The first `most` of `draft`, with the chances that such tokens have had.
  std::vector<Drafter::Guess> Weigh(std::span<const DraftedToken> draft,
                                    int most) const;

  // `draft`, whether it ran or not, was for what turned out to be `tokens`.
  void Test(std::span<const DraftedToken> draft,
            std::span<const int32_t> tokens);
  // After each step. `token_micros` is 0 if no drafted token was timed.
  void ObserveStep(int64_t token_micros);

  // Of a token that is yet to be drafted.
  double hit_rate() const;
  double token_micros() const { return token_micros_.ValueOr(0); }

 private:
  static constexpr int kClasses = 5;
  static int ClassOf(float confidence);

  std::array<RecentRatio, kClasses> by_confidence_;
  RecentRatio overall_;
  RecentRatio token_micros_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_DRAFT_JUDGE_H_
