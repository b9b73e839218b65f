#ifndef AMOEBA_COORDINATOR_SCHEDULING_SEQUENCE_H_
#define AMOEBA_COORDINATOR_SCHEDULING_SEQUENCE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/scheduling/constraint.h"
#include "model/protocol/step_plan.h"

namespace amoeba {

// Both kinds of id grow with the time of arrival, and are never used again.
using SequenceId = int64_t;
using WorkerId = int64_t;

enum class FinishReason : uint8_t { kStop, kLength };

// One prompt to continue, already checked.
struct SequenceRequest {
  SequenceId id = 0;
  std::vector<int32_t> prompt;  // Never empty.
  int max_new_tokens = 0;       // With the prompt, within the context.
  SamplingParams sampling;
  std::vector<int32_t> stop_tokens;
  // No stop token is sampled before there are this many new tokens.
  int min_new_tokens = 0;
  // If above 0, all penalties look at this many of the last tokens, of the
  // prompt or not, as in llama.cpp.
  int penalty_window = 0;
  bool score_prompt = false;
  // Only sequences of one scope reuse each other's prefixes. With none, the
  // sequence neither reuses a prefix nor leaves one.
  std::optional<std::string> cache_scope = "";
  // What an encoder reads. `prompt` is then only the start of the answer.
  std::vector<int32_t> source;
  // The first sequence of its request. Those of one request do not slow down
  // for each other.
  SequenceId batch = 0;
  std::shared_ptr<Constraint> constraint;  // May be null.

  // What an earlier run has answered, and this one goes on from. It counts
  // towards `max_new_tokens`, and is shorter.
  std::vector<int32_t> received;

  // The tokens that the client gave.
  const std::vector<int32_t>& input() const {
    return source.empty() ? prompt : source;
  }
};

// The scores of the tokens that follow the rows of one page.
using PageScores = std::shared_ptr<const std::vector<SampledToken>>;

// What one step did for a sequence. With `finish` or an error it is the last.
struct SequenceUpdate {
  SequenceId id = 0;
  std::vector<SampledToken> prompt_scores;
  PageScores reused_scores;  // In their place, for a page that is not run.
  std::optional<SampledToken> token;
  std::optional<FinishReason> finish;
  absl::Status status;
  int cached_tokens = 0;  // Of the prompt, that a cached prefix had.

  bool is_last() const { return finish.has_value() || !status.ok(); }
};

// What has happened to all sequences so far.
struct SchedulerCounts {
  int64_t preemptions = 0;
  int64_t reused_tokens = 0;  // Not run, since their pages had been kept.
  int64_t saved_pages = 0;
  int64_t restored_pages = 0;
  int64_t failed_moves = 0;  // Pages that a worker could not save or restore.
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;  // Of those.
  int64_t loaded_pages = 0;     // From the folder of prefixes.
  int64_t generated_tokens = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_SEQUENCE_H_
