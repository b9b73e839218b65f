#ifndef AMOEBA_COORDINATOR_GENERATION_OUTPUT_BUILDER_H_
#define AMOEBA_COORDINATOR_GENERATION_OUTPUT_BUILDER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "absl/time/time.h"
#include "coordinator/cluster/metrics.h"
#include "coordinator/generation/answer_builder.h"
#include "coordinator/generation/generation.h"
#include "coordinator/generation/stop_matcher.h"
#include "coordinator/scheduling/sequence.h"
#include "coordinator/text/tokenizer.h"

namespace amoeba {

// Of valid UTF-8.
int CountCharacters(std::string_view text);

// Whether `skip_special_tokens` leaves it out.
bool IsSpecial(const Tokenizer& tokenizer, int32_t token);

std::string Decode(const Tokenizer& tokenizer, std::span<const int32_t> ids,
                   bool skip_special_tokens);

// Turns one sequence's updates into what its client sees. Not thread-safe.
class OutputBuilder {
 public:
  // `tokenizer` is null for a model that has none; the text then stays empty.
  // It, `params` and `metrics` outlive the builder. The text either `continues`
  // the prompt's, or is an answer that stands alone.
  OutputBuilder(const Tokenizer* tokenizer, const GenerationParams& params,
                const SequenceRequest& request, bool continues,
                absl::Time arrived_at, Metrics& metrics);

  // Appends to `part` an update that is no error and was made at `time`. A stop
  // string can finish the output before the sequence's last update.
  void Add(const SequenceUpdate& update, absl::Time time, Generation& part);

  // Until the first part, if it samples.
  std::optional<uint64_t> seed() const { return seed_; }
  bool finished() const { return finished_; }
  // Whether it has met a stop string, be that in the tokens of an earlier run.
  bool stopped() const {
    return answer_ ? answer_->stopped() : stop_matcher_.stopped();
  }

 private:
  ScoredToken Describe(const SampledToken& sample, int alternatives) const;
  void AddText(const SampledToken& sample, bool is_end, Generation& part);
  void AddMarkedText(const SampledToken& sample, Generation& part);
  bool may_stop() const {
    return usage_.completion_tokens > params_.min_new_tokens.value_or(0);
  }
  void Finish(FinishReason reason, absl::Time time, Generation& part);

  const Tokenizer* tokenizer_;
  const GenerationParams& params_;
  Metrics& metrics_;
  std::unique_ptr<Detokenizer> detokenizer_;
  // With markup, the second takes the place of the first, from the first token
  // to the last.
  StopMatcher stop_matcher_;
  std::unique_ptr<AnswerBuilder> answer_;
  absl::Time arrived_at_;
  absl::Time first_token_at_;
  absl::Time last_token_at_;
  int characters_ = 0;
  Usage usage_;
  int received_ = 0;  // The tokens of an earlier run.
  // These two are set until they have been reported.
  std::vector<int32_t> prompt_;
  std::optional<uint64_t> seed_;
  bool finished_ = false;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GENERATION_OUTPUT_BUILDER_H_
