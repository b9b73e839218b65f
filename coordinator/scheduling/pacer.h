#ifndef AMOEBA_COORDINATOR_SCHEDULING_PACER_H_
#define AMOEBA_COORDINATOR_SCHEDULING_PACER_H_

#include <cstdint>
#include <limits>

#include "coordinator/scheduling/recent_ratio.h"

namespace amoeba {

// Sizes steps with prefill from the measured times of earlier ones, so that the
// requests beside a long prompt keep getting tokens. Not thread-safe.
//
// Work is counted in rows at position 0. A step that others wait for should
// take about `pace`. But a step waits as long for its experts however few rows
// it has, so it always computes for at least half of that wait, or prompts
// would crawl.
//
// With nobody waiting, a step may be as long as memory allows, and is
// interrupted when someone comes. After that, steps grow only as fast as they
// get through, so a prompt loses at most half of its time to interruptions.
class Pacer {
 public:
  // A `pace` of 0 sets no limits.
  explicit Pacer(int64_t pace_micros)
      : pace_(static_cast<double>(pace_micros)) {}

  // Of one row. Attention makes later ones dearer.
  static double Work(int position) { return 1 + position / 4096.0; }

  // The work of the next step, which others wait for if there is `company`.
  double Allowance(bool company) const;
  // Whether ending a step of `work` after `micros` would spare a newcomer more
  // than the time of a paced step.
  bool Overruns(double work, int64_t micros) const;

  // Whether a step of `work` would mostly wait for its experts.
  bool WouldStall(double work) const {
    return stall_ > work * micros_per_work_.ValueOr(0) / 2;
  }

  // Of a step with prefill, or of one without.
  void ObservePrefill(double work, int64_t micros, int64_t stall_micros);
  void ObserveDecode(int64_t micros) {
    undisturbed_ += static_cast<double>(micros);
  }
  void ObserveInterruption() { undisturbed_ = 0; }

 private:
  double pace_;
  RecentRatio micros_per_work_;  // Without the stalls.
  double stall_ = 0;             // Of the latest step with prefill.
  double undisturbed_ = std::numeric_limits<double>::infinity();
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_PACER_H_
