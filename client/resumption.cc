#include "client/resumption.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"

namespace amoeba::client {
namespace {

// In a row, with nothing received. The request itself may be what kills them.
constexpr int kMostLosses = 3;
constexpr absl::Duration kPause = absl::Milliseconds(100);

}  // namespace

absl::Status Patience::After(const absl::Status& error, bool accepted) {
  const bool unavailable = absl::IsUnavailable(error);
  if (unavailable && accepted) {
    ++losses_;
    last_loss_ = error;
    deadline_ = absl::Now() + timeout_;
  }
  // The other replicas are busy with the lost one's requests.
  const bool busy = !accepted && absl::IsResourceExhausted(error);
  if (losses_ == 0 || !(unavailable || busy)) return error;
  if (losses_ >= kMostLosses || absl::Now() >= deadline_) return last_loss_;
  absl::SleepFor(kPause);
  return absl::OkStatus();
}

Received::Received(v1::GenerateRequest request)
    : request_(std::move(request)), answers_(request_.prompts_size()) {}

bool Received::complete() const {
  return !answers_.empty() && std::ranges::all_of(answers_, &Answer::finished);
}

v1::GenerateRequest Received::NextRequest() {
  v1::GenerateRequest rest;
  *rest.mutable_params() = request_.params();
  asked_.clear();
  for (int i = 0; i < request_.prompts_size(); ++i) {
    Answer& answer = answers_[i];
    if (answer.finished) continue;
    asked_.push_back(i);
    v1::Prompt& prompt = *rest.add_prompts() = request_.prompts(i);
    if (answer.so_far) *prompt.mutable_continuation() = *answer.so_far;
    answer.repeated_scores = answer.prompt_scores;
  }
  return rest;
}

bool Received::Take(v1::Generation& part) {
  const int index = part.prompt_index();
  if (index < 0 || index >= std::ssize(asked_)) return false;
  part.set_prompt_index(asked_[index]);
  Answer& answer = answers_[asked_[index]];
  if (answer.so_far) {
    part.clear_seed();
  } else {
    answer.so_far.emplace().set_seed(part.seed());
  }
  const int repeated =
      std::min(answer.repeated_scores, part.prompt_logprobs_size());
  part.mutable_prompt_logprobs()->DeleteSubrange(0, repeated);
  answer.repeated_scores -= repeated;
  answer.prompt_scores += part.prompt_logprobs_size();
  answer.so_far->mutable_token_ids()->MergeFrom(part.token_ids());
  answer.finished = part.finish_reason() != v1::FINISH_REASON_UNSPECIFIED;
  return true;
}

}  // namespace amoeba::client
