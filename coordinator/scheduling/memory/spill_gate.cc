#include "coordinator/scheduling/memory/spill_gate.h"

#include <limits>

#include "base/tensor.h"

namespace amoeba {
namespace {

// Of the earlier measurements, at each new one.
constexpr double kKept = 0.75;
// A save is paid for at once, and its page may never be wanted again.
constexpr double kChanceOfUse = 0.5;

}  // namespace

void SpillGate::ObservePrefill(int prefill_rows, int64_t prefill_micros) {
  // Fewer rows would mostly measure the reading of the weights.
  if (prefill_rows < kPageTokens / 2) return;
  prefill_.Add(prefill_micros, prefill_rows, kKept);
}

void SpillGate::ObserveMoves(int saves, int restores,
                             const StepResult& result) {
  if (pause_ > 0) --pause_;
  if (saves + restores == 0) return;
  if (result.moves_failed) {
    pause_ = kPauseSteps;
    return;
  }
  if (saves > 0) save_.Add(result.save_micros, saves, kKept);
  if (restores > 0) restore_.Add(result.restore_micros, restores, kKept);
  if (save_.ValueOr(0) >
      kChanceOfUse * (RecomputeMicros() - restore_.ValueOr(0))) {
    pause_ = kPauseSteps;
  }
}

double SpillGate::RecomputeMicros() const {
  return kPageTokens *
         prefill_.ValueOr(std::numeric_limits<double>::infinity());
}

}  // namespace amoeba
