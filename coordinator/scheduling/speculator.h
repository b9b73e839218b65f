#ifndef AMOEBA_COORDINATOR_SCHEDULING_SPECULATOR_H_
#define AMOEBA_COORDINATOR_SCHEDULING_SPECULATOR_H_

#include <cstdint>
#include <span>
#include <vector>

#include "coordinator/scheduling/draft_budget.h"
#include "coordinator/scheduling/live_sequence.h"
#include "coordinator/scheduling/memory/sequence_memory.h"

namespace amoeba {

// Chooses the drafted tokens that follow a step's decode rows: each sequence's
// `Drafter` offers guesses, and the likeliest run, as far as `DraftBudget`
// finds that they pay. The KV of a wrong one lies past `computed`, where
// nothing reads or publishes it. Not thread-safe.
class Speculator {
 public:
  // A draft for each of `decodes`, of at most `max_rows` in all.
  std::vector<std::vector<int32_t>> Draft(
      std::span<LiveSequence* const> decodes, int max_rows,
      const SequenceMemory& memory) const;

  // As those of `DraftBudget`.
  void Observe(int streams, int drafted, int64_t micros) {
    budget_.Observe(streams, drafted, micros);
  }
  void Interrupt() { budget_.Interrupt(); }

 private:
  DraftBudget budget_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_SPECULATOR_H_
