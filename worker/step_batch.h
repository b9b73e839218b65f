#ifndef AMOEBA_WORKER_STEP_BATCH_H_
#define AMOEBA_WORKER_STEP_BATCH_H_

#include <cstdint>
#include <vector>

#include "kernels/op_types.h"
#include "model/protocol/step_plan.h"

namespace amoeba {

// One rank's rows for the encoder or the decoder, as the ops take them. It
// points into the plan, and is reused so that a step allocates nothing.
struct StepBatch {
  void FormForEncoder(const StepPlan& plan);
  void FormForDecoder(const StepPlan& plan);

  int rows() const { return static_cast<int>(tokens.size()); }

  std::vector<int32_t> tokens;
  std::vector<SequenceRows> sequences;
  // Only for the decoder: the same rows, with the fixed pages and the length of
  // any source text.
  std::vector<SequenceRows> fixed;
  std::vector<int32_t> logit_rows;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_STEP_BATCH_H_
