#ifndef AMOEBA_COORDINATOR_SCHEDULING_SPECULATOR_H_
#define AMOEBA_COORDINATOR_SCHEDULING_SPECULATOR_H_

#include <cstdint>
#include <span>
#include <vector>

#include "coordinator/scheduling/draft_budget.h"
#include "coordinator/scheduling/draft_judge.h"
#include "coordinator/scheduling/live_sequence.h"
#include "coordinator/scheduling/memory/sequence_memory.h"

namespace amoeba {

// Chooses the drafted tokens that follow a step's decode rows: each sequence's
// `Drafter` offers guesses, as does any drafter on its worker, and the
// likeliest run, as far as `DraftBudget` finds that they pay. The KV of a wrong
// one lies past `computed`, where nothing reads or publishes it. Not
// thread-safe.
class Speculator {
 public:
  // A draft for each of `decodes`, of at most `max_rows` in all.
  std::vector<std::vector<int32_t>> Draft(
      std::span<LiveSequence* const> decodes, int max_rows,
      const SequenceMemory& memory) const;

  // For the chunk of `sequence` that ends at `chunk_end`, in a step of
  // `streams` sequences.
  DraftOrder Order(const LiveSequence& sequence, int chunk_end,
                   int streams) const;
  // Call it when a step has added `new_tokens` to `sequence`, with the drafts
  // of its worker.
  void TakeDraft(LiveSequence& sequence, int new_tokens,
                 std::span<ModelDraft> drafts);
  void ObserveDrafter(int64_t token_micros) {
    judge_.ObserveStep(token_micros);
  }

  // As those of `DraftBudget`.
  void Observe(int streams, int drafted, int64_t micros) {
    budget_.Observe(streams, drafted, micros);
  }
  void Interrupt() { budget_.Interrupt(); }

 private:
  DraftBudget budget_;
  DraftJudge judge_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_SPECULATOR_H_
