#ifndef AMOEBA_COORDINATOR_GENERATION_REQUEST_BUILDER_H_
#define AMOEBA_COORDINATOR_GENERATION_REQUEST_BUILDER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/generation/checkpoint_defaults.h"
#include "coordinator/generation/generation.h"
#include "coordinator/generation/languages.h"
#include "coordinator/prompt/prompt_encoder.h"
#include "coordinator/scheduling/sequence.h"
#include "coordinator/text/tokenizer.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// A front should check this before it copies a request's prompts.
absl::Status CheckPromptCount(size_t prompts);

// For a `Continuation` that has come too late.
absl::Status AnswerHasEnded();

// Checks a client's request and turns its prompts into tokens. Safe to use from
// any thread.
class RequestBuilder {
 public:
  // Without a tokenizer in `text`, only prompts of token ids are accepted.
  RequestBuilder(const ModelSpec& spec, TextModel text, ChatFormat chat_format,
                 CheckpointDefaults defaults = {});

  // One sequence for each prompt, yet without an id.
  absl::StatusOr<std::vector<SequenceRequest>> Build(
      std::span<const Prompt> prompts, const GenerationParams& params,
      int max_seq_length) const;

  absl::Status CheckTokens(std::span<const int32_t> tokens,
                           std::string_view name) const;

  // What the reply to `prompt`, which became `request`, is held to.
  ReplyForm FormOf(const Prompt& prompt, const SequenceRequest& request,
                   const GenerationParams& params) const;
  GrammarVocabulary MakeGrammarVocabulary() const;

  // What a request has in the fields that it leaves out.
  const GenerationParams& defaults() const { return defaults_.params; }
  const PromptEncoder& encoder() const { return encoder_; }
  const Tokenizer* tokenizer() const { return encoder_.tokenizer(); }
  const ChatFormat& chat_format() const { return encoder_.chat_format(); }

 private:
  absl::Status CheckStops(const GenerationParams& params) const;
  absl::Status CheckBiases(std::span<const LogitBias> biases) const;
  absl::StatusOr<std::vector<int32_t>> Encode(const Prompt& prompt,
                                              const GenerationParams& params,
                                              int max_seq_length) const;
  absl::StatusOr<SequenceRequest> BuildOne(const Prompt& prompt,
                                           const GenerationParams& params,
                                           int max_seq_length) const;
  absl::Status MovePromptToEncoder(const GenerationParams& params,
                                   int max_seq_length,
                                   SequenceRequest& request) const;
  absl::Status Continue(const Continuation& from,
                        SequenceRequest& request) const;
  // `room` is what the prompt leaves of the context.
  void SetLengths(const GenerationParams& params, int room,
                  SequenceRequest& request) const;
  void SetSampling(const GenerationParams& params,
                   SequenceRequest& request) const;

  int vocab_size_;
  std::optional<int32_t> decoder_start_;  // If the model has an encoder.
  Languages languages_;
  std::vector<int32_t> eos_tokens_;
  CheckpointDefaults defaults_;
  PromptEncoder encoder_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GENERATION_REQUEST_BUILDER_H_
