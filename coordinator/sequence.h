#ifndef AMOEBA_COORDINATOR_SEQUENCE_H_
#define AMOEBA_COORDINATOR_SEQUENCE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "model/step_plan.h"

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
  bool score_prompt = false;
  // What an encoder reads. `prompt` is then only the start of the answer.
  std::vector<int32_t> source;

  // The tokens that the client gave.
  const std::vector<int32_t>& input() const {
    return source.empty() ? prompt : source;
  }
};

// What one step did for a sequence. With `finish` or an error it is the last.
struct SequenceUpdate {
  SequenceId id = 0;
  std::vector<SampledToken> prompt_scores;
  std::optional<SampledToken> token;
  std::optional<FinishReason> finish;
  absl::Status status;

  bool is_last() const { return finish.has_value() || !status.ok(); }
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SEQUENCE_H_
