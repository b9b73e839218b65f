#include "worker/step_batch.h"

namespace amoeba {

void StepBatch::FormForEncoder(const StepPlan& plan) {
  tokens.clear();
  sequences.clear();
  for (const SequenceChunk& chunk : plan.chunks) {
    if (chunk.source.empty()) continue;
    sequences.push_back({rows(), chunk.source_length, 0, chunk.fixed_pages,
                         chunk.source_length});
    tokens.insert(tokens.end(), chunk.source.begin(), chunk.source.end());
  }
}

void StepBatch::FormForDecoder(const StepPlan& plan) {
  tokens.clear();
  sequences.clear();
  fixed.clear();
  logit_rows.clear();
  for (const SequenceChunk& chunk : plan.chunks) {
    const auto count = static_cast<int32_t>(chunk.tokens.size());
    sequences.push_back({rows(), count, chunk.first_position, chunk.pages});
    fixed.push_back({rows(), count, chunk.first_position, chunk.fixed_pages,
                     chunk.source_length});
    for (const LogitRow& wanted : chunk.logit_rows) {
      logit_rows.push_back(rows() + wanted.row);
    }
    tokens.insert(tokens.end(), chunk.tokens.begin(), chunk.tokens.end());
  }
}

}  // namespace amoeba
