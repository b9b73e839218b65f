#ifndef AMOEBA_COORDINATOR_PROMPT_PROMPT_ENCODER_H_
#define AMOEBA_COORDINATOR_PROMPT_PROMPT_ENCODER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "coordinator/prompt/chat_format.h"
#include "coordinator/prompt/prompt.h"
#include "coordinator/text/tokenizer.h"

namespace amoeba {

// A front should check this before it copies a chat's messages.
absl::Status CheckMessageCount(size_t messages);

// Turns a text or a chat into tokens. Safe to use from any thread.
class PromptEncoder {
 public:
  // Without a tokenizer, only prompts of token ids are accepted.
  PromptEncoder(std::unique_ptr<Tokenizer> tokenizer, ChatFormat chat_format);

  // A text may spell any token, but in a chat only the template writes control
  // tokens.
  //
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
  std::unique_ptr<Tokenizer> tokenizer_;
  ChatFormat chat_format_;
  ControlTokens control_tokens_;
  // Long texts take turns, so that their memory does not add up.
  std::unique_ptr<absl::Mutex> long_text_turn_ =
      std::make_unique<absl::Mutex>();
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_PROMPT_PROMPT_ENCODER_H_
