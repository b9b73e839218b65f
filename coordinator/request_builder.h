#ifndef AMOEBA_COORDINATOR_REQUEST_BUILDER_H_
#define AMOEBA_COORDINATOR_REQUEST_BUILDER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "coordinator/chat_format.h"
#include "coordinator/generation.h"
#include "coordinator/languages.h"
#include "coordinator/sequence.h"
#include "coordinator/text/tokenizer.h"
#include "model/model_spec.h"

namespace amoeba {

// A front should check these before it copies a request's lists.
absl::Status CheckPromptCount(size_t prompts);
absl::Status CheckMessageCount(size_t messages);

// Checks a client's request and turns its prompts into tokens. Safe to use from
// any thread.
class RequestBuilder {
 public:
  // Without a tokenizer in `text`, only prompts of token ids are accepted.
  RequestBuilder(const ModelSpec& spec, TextModel text, ChatFormat chat_format);

  // One sequence for each prompt, yet without an id.
  absl::StatusOr<std::vector<SequenceRequest>> Build(
      std::span<const Prompt> prompts, const GenerationParams& params,
      int max_seq_length) const;

  // Refuses a text past the limit in bytes. If it `must_fit`, a text that is
  // far longer than the context is refused too, at little cost. While the model
  // loads, `max_seq_length` is 0.
  absl::StatusOr<std::vector<int32_t>> Tokenize(const Prompt& prompt,
                                                bool add_special_tokens,
                                                int max_seq_length,
                                                bool must_fit = true) const;

  const Tokenizer* tokenizer() const { return tokenizer_.get(); }
  const ChatFormat& chat_format() const { return chat_format_; }

 private:
  absl::Status CheckStops(const GenerationParams& params) const;
  absl::Status CheckTokens(std::span<const int32_t> tokens,
                           std::string_view name) const;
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

  int vocab_size_;
  std::optional<int32_t> decoder_start_;  // If the model has an encoder.
  Languages languages_;
  std::vector<int32_t> eos_tokens_;
  std::unique_ptr<Tokenizer> tokenizer_;
  ChatFormat chat_format_;
  // Long texts take turns, so that their memory does not add up.
  std::unique_ptr<absl::Mutex> long_text_turn_ =
      std::make_unique<absl::Mutex>();
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_REQUEST_BUILDER_H_
