#ifndef AMOEBA_COORDINATOR_SCHEDULING_MEMORY_SPILL_GATE_H_
#define AMOEBA_COORDINATOR_SCHEDULING_MEMORY_SPILL_GATE_H_

#include <cstdint>

#include "coordinator/scheduling/recent_ratio.h"
#include "model/protocol/control.h"

namespace amoeba {

// Judges, from one worker's measured times, whether moving a KV page is cheaper
// than computing it again. Not thread-safe.
//
// Moves are allowed until they prove dear or fail. Saving then pauses for a
// while, after which the next saves measure it anew.
class SpillGate {
 public:
  static constexpr int kPauseSteps = 1024;

  // A committed step with prefill: its rows, and its time without the moves.
  void ObservePrefill(int prefill_rows, int64_t prefill_micros);
  // Every step, with the moves that its plan had for this worker.
  void ObserveMoves(int saves, int restores, const StepResult& result);

  bool saving() const { return pause_ == 0; }
  bool restoring() const {
    return pause_ == 0 || restore_.ValueOr(0) < RecomputeMicros();
  }

 private:
  double RecomputeMicros() const;

  // Microseconds for a row, and for a page.
  RecentRatio prefill_;
  RecentRatio save_;
  RecentRatio restore_;
  int pause_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_MEMORY_SPILL_GATE_H_
