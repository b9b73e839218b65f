// What the tests of the scheduler have in common.
#ifndef AMOEBA_COORDINATOR_SCHEDULING_TEST_STEPS_H_
#define AMOEBA_COORDINATOR_SCHEDULING_TEST_STEPS_H_

#include <vector>

#include "coordinator/scheduling/scheduler.h"

namespace amoeba {

inline SequenceRequest Request(SequenceId id, int prompt,
                               int max_new_tokens = 100) {
  return {.id = id,
          .prompt = std::vector<int32_t>(prompt, static_cast<int32_t>(id)),
          .max_new_tokens = max_new_tokens};
}

inline SequenceRequest SourceRequest(SequenceId id, int source,
                                     int prompt = 1) {
  SequenceRequest request = Request(id, prompt);
  request.source.resize(source);
  return request;
}

inline PageLayout Layout(int state_pages = 0) {
  PageLayout layout;
  layout.state_pages = state_pages;
  return layout;
}

// Plans and commits a step in which every sample is token 0.
inline std::vector<StepPlan> Step(Scheduler& scheduler, int max_rows,
                                  int64_t row_micros = 0,
                                  int64_t stall_micros = 0) {
  std::vector<StepPlan> plans = scheduler.Plan(max_rows);
  std::vector<StepResult> results(plans.size());
  for (size_t rank = 0; rank < plans.size(); ++rank) {
    results[rank].run_micros =
        plans[rank].rank_rows[rank] * row_micros + stall_micros;
    results[rank].stall_micros = stall_micros;
    for (const SequenceChunk& chunk : plans[rank].chunks) {
      results[rank].samples.resize(results[rank].samples.size() +
                                   chunk.logit_rows.size());
    }
  }
  if (!plans.empty()) scheduler.Commit(results);
  return plans;
}

inline std::vector<size_t> Rows(const StepPlan& plan) {
  std::vector<size_t> rows;
  rows.reserve(plan.chunks.size());
  for (const SequenceChunk& chunk : plan.chunks)
    rows.push_back(chunk.tokens.size());
  return rows;
}

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_TEST_STEPS_H_
