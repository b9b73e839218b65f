#include "coordinator/generation/output_builder.h"

#include <algorithm>
#include <utility>

namespace amoeba {

int CountCharacters(std::string_view text) {
  return static_cast<int>(std::ranges::count_if(
      text, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

OutputBuilder::OutputBuilder(const Tokenizer* tokenizer,
                             const GenerationParams& params,
                             std::span<const int32_t> prompt, bool continues,
                             absl::Time arrived_at, Metrics& metrics)
    : tokenizer_(tokenizer),
      params_(params),
      metrics_(metrics),
      stop_matcher_(params.stop_strings),
      arrived_at_(arrived_at),
      last_token_at_(arrived_at),
      usage_{.prompt_tokens = static_cast<int>(prompt.size())} {
  if (tokenizer != nullptr) {
    detokenizer_ = tokenizer->NewDetokenizer(
        continues ? prompt : prompt.first(0), params.skip_special_tokens);
  }
}

void OutputBuilder::Add(const SequenceUpdate& update, absl::Time time,
                        Generation& part) {
  for (const SampledToken& score : update.prompt_scores) {
    part.prompt_logprobs.push_back(Describe(score));
  }
  if (update.token) {
    const SampledToken& sample = *update.token;
    metrics_.OnToken(/*first=*/usage_.completion_tokens == 0,
                     time - std::exchange(last_token_at_, time));
    if (usage_.completion_tokens++ == 0) {
      first_token_at_ = time;
      usage_.seconds_to_first_token = absl::ToDoubleSeconds(time - arrived_at_);
    }
    part.token_ids.push_back(sample.token);
    if (params_.sampling.logprobs) {
      part.logprobs.emplace_back(Describe(sample)).text_offset = characters_;
    }
    if (params_.sampling.logits_digest) {
      part.logits_digests.push_back(sample.logits_digest);
    }
    if (detokenizer_ && update.finish != FinishReason::kStop) {
      const std::string piece = detokenizer_->Push(sample.token);
      characters_ += CountCharacters(piece);
      part.text += stop_matcher_.Push(piece);
    }
  }
  if (update.finish || stop_matcher_.stopped()) {
    Finish(update.finish.value_or(FinishReason::kStop), time, part);
  }
}

void OutputBuilder::Finish(FinishReason reason, absl::Time time,
                           Generation& part) {
  if (detokenizer_) part.text += stop_matcher_.Push(detokenizer_->Flush());
  part.text += stop_matcher_.Flush();
  part.finish = stop_matcher_.stopped() ? FinishReason::kStop : reason;
  if (usage_.completion_tokens > 1 && time > first_token_at_) {
    usage_.decode_tokens_per_second =
        (usage_.completion_tokens - 1) /
        absl::ToDoubleSeconds(time - first_token_at_);
  }
  part.usage = usage_;
  finished_ = true;
  metrics_.OnSequenceEnd(time - arrived_at_);
}

ScoredToken OutputBuilder::Describe(const SampledToken& sample) const {
  const auto score = [&](int32_t id, float logprob) {
    return TokenScore{id, logprob,
                      tokenizer_ ? tokenizer_->TokenBytes(id) : ""};
  };
  ScoredToken scored = {.token = score(sample.token, sample.logprob)};
  for (const TokenLogprob& top : sample.top) {
    scored.alternatives.push_back(score(top.token, top.logprob));
  }
  return scored;
}

}  // namespace amoeba
