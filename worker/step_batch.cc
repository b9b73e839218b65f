#include "worker/step_batch.h"

namespace amoeba {

namespace {

void AddRuns(const SequenceChunk& chunk, int first_row,
             std::vector<StepBatch::Round>& rounds) {
  if (rounds.size() < chunk.next_states.size())
    rounds.resize(chunk.next_states.size());
  std::span<const int32_t> from = chunk.state;
  int done = 0;
  for (auto round = rounds.begin();
       const auto& [rows, to] : chunk.next_states) {
    round->runs.push_back(
        {first_row + done, rows - done, chunk.first_position + done});
    round->from.push_back(from);
    round++->to.emplace_back(to);
    from = to;
    done = rows;
  }
}

}  // namespace

void StepBatch::FormForEncoder(const StepPlan& plan) {
  tokens.clear();
  by_group.assign(1, {});
  for (const SequenceChunk& chunk : plan.chunks) {
    if (chunk.source.empty()) continue;
    by_group[0].push_back({rows(), chunk.source_length, 0, chunk.source_pages,
                           chunk.source_length});
    tokens.insert(tokens.end(), chunk.source.begin(), chunk.source.end());
  }
}

void StepBatch::FormForDecoder(const StepPlan& plan, int groups) {
  tokens.clear();
  by_group.assign(groups, {});
  sources.clear();
  rounds.clear();
  logit_rows.clear();
  for (const SequenceChunk& chunk : plan.chunks) {
    const auto count = static_cast<int32_t>(chunk.tokens.size());
    for (int group = 0; group < groups; ++group) {
      by_group[group].push_back(
          {rows(), count, chunk.first_position, chunk.pages[group]});
    }
    sources.push_back({rows(), count, chunk.first_position, chunk.source_pages,
                       chunk.source_length});
    AddRuns(chunk, rows(), rounds);
    for (const LogitRow& wanted : chunk.logit_rows) {
      logit_rows.push_back(rows() + wanted.row);
    }
    tokens.insert(tokens.end(), chunk.tokens.begin(), chunk.tokens.end());
  }
}

}  // namespace amoeba
