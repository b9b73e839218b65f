#ifndef AMOEBA_WORKER_STEP_BATCH_H_
#define AMOEBA_WORKER_STEP_BATCH_H_

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/op_types.h"
#include "model/protocol/step_plan.h"

namespace amoeba {

// One rank's rows for the encoder or the decoder, as the ops take them. It
// points into the plan, and is reused so that a step allocates little.
struct StepBatch {
  // Runs of rows that each take a recurrent state from one set of pages to
  // another. A round has at most one for each sequence, and reads what the
  // round before it wrote.
  struct Round {
    std::vector<SequenceRows> runs;
    std::vector<std::span<const int32_t>> from;  // Empty at position 0.
    std::vector<std::span<const int32_t>> to;
  };

  void FormForEncoder(const StepPlan& plan);
  void FormForDecoder(const StepPlan& plan, int groups);

  int rows() const { return static_cast<int>(tokens.size()); }
  // For what needs no pages.
  SequenceBatch sequences() const { return by_group[0]; }

  std::vector<int32_t> tokens;
  // The sequences, with their pages in each group of layers.
  std::vector<std::vector<SequenceRows>> by_group;
  // The rest is only for the decoder. These are the same rows, with the pages
  // and the length of any source text.
  std::vector<SequenceRows> sources;
  std::vector<Round> rounds;
  std::vector<int32_t> logit_rows;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_STEP_BATCH_H_
