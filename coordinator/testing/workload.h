#ifndef AMOEBA_COORDINATOR_TESTING_WORKLOAD_H_
#define AMOEBA_COORDINATOR_TESTING_WORKLOAD_H_

#include <map>
#include <memory>
#include <optional>
#include <ostream>
#include <random>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/scheduling/sequence.h"

namespace amoeba {

// From `least` to `most`, both included.
int Draw(std::mt19937& random, int least, int most);

// Greedy or sampled, at times with penalties, a bias or a scored prompt.
SequenceRequest RandomRequest(std::mt19937& random, int vocab_size,
                              int max_prompt, int max_new_tokens);

// Allows two thirds of the tokens, by the last of the output. Now and then it
// is late, or has no masks for a draft.
std::shared_ptr<Constraint> FickleConstraint(uint32_t seed, int vocab_size);

// Makes its prompt a source text, and starts the answer with one token or two.
void UseEncoder(SequenceRequest& request);

// All the updates of one sequence.
struct Outcome {
  std::vector<SampledToken> prompt_scores;
  std::vector<SampledToken> tokens;
  std::optional<FinishReason> finish;
  absl::Status status;

  bool ended() const { return finish.has_value() || !status.ok(); }
  bool operator==(const Outcome&) const = default;
};

std::ostream& operator<<(std::ostream& out, const Outcome& outcome);

// CHECKs that nothing follows a sequence's last update.
void Collect(const std::vector<SequenceUpdate>& updates,
             std::map<SequenceId, Outcome>& outcomes);

void AddTo(SchedulerCounts& total, const SchedulerCounts& counts);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TESTING_WORKLOAD_H_
