#include "coordinator/testing/workload.h"

#include <algorithm>

#include "glog/logging.h"

namespace amoeba {

int Draw(std::mt19937& random, int least, int most) {
  return std::uniform_int_distribution(least, most)(random);
}

SequenceRequest RandomRequest(std::mt19937& random, int vocab_size,
                              int max_prompt, int max_new_tokens) {
  SequenceRequest request;
  request.prompt.resize(Draw(random, 1, max_prompt));
  for (int32_t& token : request.prompt) token = Draw(random, 0, vocab_size - 1);
  if (Draw(random, 0, 1) == 0) {  // A start that it shares with others.
    std::fill_n(request.prompt.begin(), request.prompt.size() * 3 / 4, 1);
  }
  request.max_new_tokens = Draw(random, 0, max_new_tokens);
  request.sampling = {.temperature = static_cast<float>(Draw(random, 0, 1)),
                      .top_k = 20 * Draw(random, 0, 1),
                      .seed = random(),
                      .logprobs = Draw(random, 0, 2),
                      .logits_digest = true};
  if (Draw(random, 0, 3) == 0) {
    request.sampling.repetition_penalty = 1.3F;
    request.sampling.frequency_penalty = 0.5F;
  }
  if (Draw(random, 0, 2) == 0) {  // Mostly one token, which is easy to draft.
    request.sampling.logit_bias = {{Draw(random, 0, vocab_size - 1), 6}};
  }
  request.stop_tokens = {Draw(random, 0, vocab_size - 1)};
  request.score_prompt = Draw(random, 0, 3) == 0;
  return request;
}

std::shared_ptr<Constraint> FickleConstraint(uint32_t seed, int vocab_size) {
  struct Fickle : Constraint {
    absl::StatusOr<std::vector<TokenMask>> Masks(
        std::span<const int32_t> output,
        std::span<const int32_t> draft) override {
      std::vector<TokenMask> masks;
      was_late = !was_late && Draw(random, 0, 7) == 0;
      if (was_late) return masks;
      for (int32_t last = output.empty() ? 0 : output.back();;
           last = draft[masks.size() - 1]) {
        TokenMask& mask = masks.emplace_back(TokenMaskBytes(size), '\0');
        for (int32_t token = 0; token < size; ++token) {
          if ((token + 2 * last) % 3 != 1)
            mask[token / 8] =
                static_cast<char>(mask[token / 8] | 1 << token % 8);
        }
        if (masks.size() > draft.size() ||
            !Allows(mask, draft[masks.size() - 1]) || Draw(random, 0, 15) == 0)
          return masks;
      }
    }

    std::mt19937 random;
    int size = 0;
    bool was_late = false;
  };
  auto constraint = std::make_shared<Fickle>();
  constraint->random.seed(seed);
  constraint->size = vocab_size;
  return constraint;
}

void UseEncoder(SequenceRequest& request) {
  request.source = request.prompt;
  request.prompt.resize(1 + request.source.size() % 2);
  request.score_prompt = false;
}

std::ostream& operator<<(std::ostream& out, const Outcome& outcome) {
  out << outcome.status << ", " << outcome.prompt_scores.size()
      << " prompt scores, tokens/digests";
  for (const SampledToken& token : outcome.tokens) {
    out << " " << token.token << "/" << token.logits_digest;
  }
  return out << (outcome.finish ? "" : ", unfinished");
}

void Collect(const std::vector<SequenceUpdate>& updates,
             std::map<SequenceId, Outcome>& outcomes) {
  for (const SequenceUpdate& update : updates) {
    Outcome& outcome = outcomes[update.id];
    CHECK(!outcome.ended());
    const std::vector<SampledToken>& scores =
        update.reused_scores ? *update.reused_scores : update.prompt_scores;
    outcome.prompt_scores.insert(outcome.prompt_scores.end(), scores.begin(),
                                 scores.end());
    if (update.token) outcome.tokens.push_back(*update.token);
    outcome.finish = update.finish;
    outcome.status = update.status;
  }
}

void AddTo(SchedulerCounts& total, const SchedulerCounts& counts) {
  using Counts = SchedulerCounts;
  for (const auto count :
       {&Counts::preemptions, &Counts::reused_tokens, &Counts::saved_pages,
        &Counts::restored_pages, &Counts::failed_moves, &Counts::drafted_tokens,
        &Counts::accepted_tokens, &Counts::loaded_pages}) {
    total.*count += counts.*count;
  }
}

}  // namespace amoeba
