#include "coordinator/generation/output_builder.h"

#include <algorithm>
#include <utility>

namespace amoeba {

int CountCharacters(std::string_view text) {
  return static_cast<int>(std::ranges::count_if(
      text, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

bool IsSpecial(const Tokenizer& tokenizer, int32_t token) {
  // After itself, a token that is only a space keeps that.
  const auto detokenizer =
      tokenizer.NewDetokenizer({&token, 1}, /*skip_special_tokens=*/true);
  return detokenizer->Push(token).empty() && detokenizer->Flush().empty();
}

std::string Decode(const Tokenizer& tokenizer, std::span<const int32_t> ids,
                   bool skip_special_tokens) {
  const auto detokenizer = tokenizer.NewDetokenizer({}, skip_special_tokens);
  std::string text;
  for (const int32_t id : ids) text += detokenizer->Push(id);
  return text + detokenizer->Flush();
}

OutputBuilder::OutputBuilder(const Tokenizer* tokenizer,
                             const GenerationParams& params,
                             const SequenceRequest& request, bool continues,
                             absl::Time arrived_at, Metrics& metrics)
    : tokenizer_(tokenizer),
      params_(params),
      metrics_(metrics),
      stop_matcher_(params.AllStopStrings(), params.keep_stop),
      arrived_at_(arrived_at),
      last_token_at_(arrived_at),
      usage_{.prompt_tokens = static_cast<int>(request.input().size())},
      received_(static_cast<int>(request.received.size())) {
  if (request.sampling.temperature > 0) seed_ = request.sampling.seed;
  const std::span<const int32_t> prompt = request.input();
  if (params.prompt_token_ids) prompt_.assign(prompt.begin(), prompt.end());
  if (tokenizer != nullptr) {
    detokenizer_ =
        tokenizer->NewDetokenizer(continues ? prompt : prompt.first(0),
                                  params.skip_special_tokens && !params.markup);
  }
  // So that it holds back the same text as it did after these.
  for (const int32_t token : request.received) {
    Generation sent;
    ++usage_.completion_tokens;
    AddText({token}, /*is_end=*/false, sent);
  }
}

void OutputBuilder::Add(const SequenceUpdate& update, absl::Time time,
                        Generation& part) {
  if (!prompt_.empty()) part.prompt_token_ids = std::exchange(prompt_, {});
  if (seed_) part.seed = std::exchange(seed_, std::nullopt);
  usage_.cached_tokens = std::min(update.cached_tokens, usage_.prompt_tokens);
  for (const SampledToken& score :
       update.reused_scores ? *update.reused_scores : update.prompt_scores) {
    part.prompt_logprobs.push_back(
        Describe(score, params_.prompt_alternatives.value_or(
                            params_.sampling.logprobs.value_or(0))));
  }
  if (update.token) {
    const SampledToken& sample = *update.token;
    metrics_.OnToken(/*first=*/usage_.completion_tokens == received_,
                     time - std::exchange(last_token_at_, time));
    if (usage_.completion_tokens++ == received_) {
      first_token_at_ = time;
      usage_.seconds_to_first_token = absl::ToDoubleSeconds(time - arrived_at_);
    }
    part.token_ids.push_back(sample.token);
    if (params_.sampling.logits_digest) {
      part.logits_digests.push_back(sample.logits_digest);
    }
    const bool is_end = update.finish == FinishReason::kStop;
    if (!params_.markup || !detokenizer_) {
      AddText(sample, is_end, part);
    } else if (!is_end) {
      AddMarkedText(sample, part);
    }
  }
  const bool is_late =
      update.token && params_.max_seconds &&
      time - first_token_at_ > absl::Seconds(*params_.max_seconds);
  if (update.finish || stopped() || is_late) {
    Finish(update.finish.value_or(FinishReason::kLength), time, part);
  }
  part.usage = usage_;
}

void OutputBuilder::AddText(const SampledToken& sample, bool is_end,
                            Generation& part) {
  if (const std::optional<int> count = params_.sampling.logprobs) {
    part.logprobs.emplace_back(Describe(sample, *count)).text_offset =
        characters_;
  }
  if (!detokenizer_ || (is_end && !params_.keep_stop)) return;
  const std::string piece = detokenizer_->Push(sample.token);
  characters_ += CountCharacters(piece);
  part.text += stop_matcher_.Push(piece, may_stop());
}

void OutputBuilder::AddMarkedText(const SampledToken& sample,
                                  Generation& part) {
  if (!answer_) answer_ = std::make_unique<AnswerBuilder>(params_);
  const std::string piece = detokenizer_->Push(sample.token);
  AnswerBuilder::Token token = {
      .text = piece,
      .is_skipped =
          params_.skip_special_tokens && IsSpecial(*tokenizer_, sample.token),
      .is_stop = may_stop() &&
                 std::ranges::count(params_.stop_token_ids, sample.token) > 0};
  if (const std::optional<int> count = params_.sampling.logprobs) {
    token.score = Describe(sample, *count);
  }
  answer_->Push(std::move(token), may_stop(), part);
}

void OutputBuilder::Finish(FinishReason reason, absl::Time time,
                           Generation& part) {
  const std::string rest = detokenizer_ ? detokenizer_->Flush() : "";
  if (answer_) {
    answer_->Finish(rest, may_stop(), part);
  } else {
    part.text += stop_matcher_.Push(rest, may_stop());
    part.text += stop_matcher_.Flush();
  }
  part.finish = stopped() ? FinishReason::kStop : reason;
  part.stop_string = answer_ ? answer_->stop_string() : stop_matcher_.stop();
  if (answer_) usage_.reasoning_tokens = answer_->reasoning_tokens();
  answer_.reset();
  if (usage_.completion_tokens > received_ + 1 && time > first_token_at_) {
    usage_.decode_tokens_per_second =
        (usage_.completion_tokens - received_ - 1) /
        absl::ToDoubleSeconds(time - first_token_at_);
  }
  finished_ = true;
  metrics_.OnSequenceEnd(time - arrived_at_);
}

ScoredToken OutputBuilder::Describe(const SampledToken& sample,
                                    int alternatives) const {
  const auto score = [&](int32_t id, float logprob) {
    return TokenScore{id, logprob,
                      tokenizer_ ? tokenizer_->TokenBytes(id) : ""};
  };
  ScoredToken scored = {.token = score(sample.token, sample.logprob)};
  for (const TokenLogprob& top : sample.top) {
    if (std::ssize(scored.alternatives) == alternatives) break;
    scored.alternatives.push_back(score(top.token, top.logprob));
  }
  return scored;
}

}  // namespace amoeba
