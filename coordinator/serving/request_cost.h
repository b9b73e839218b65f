// What the stages of a request take of the `Allowance`. Each figure is meant as
// an upper bound, and is known before the memory is allocated.
#ifndef AMOEBA_COORDINATOR_SERVING_REQUEST_COST_H_
#define AMOEBA_COORDINATOR_SERVING_REQUEST_COST_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/time/time.h"
#include "coordinator/generation/generation.h"
#include "coordinator/serving/allowance.h"

namespace amoeba {

// The touched stack and the small allocations of a request's thread.
inline constexpr int64_t kThreadBytes = 64 << 10;
// How long a request waits for the work of others to end.
inline constexpr absl::Duration kWorkPatience = absl::Seconds(10);

// Ordinary requests do not compete with large uploads.
Allowance::Use UseOfBody(int64_t bytes);

// The work of turning a body, of JSON or with JSON inside, into tokens. At most
// `longest_text` bytes of it are tokenized at once.
int64_t PreparingBytes(std::string_view body, int64_t longest_text);
// That length for prompts, which are first tried in pieces against the context,
// and for texts that need not fit it.
int64_t LongestPromptText(int max_seq_length);
int64_t LongestFreeText(int max_seq_length);

// What an accepted request keeps, but for its output: its sequences, and their
// prompts, which have `tokens` in all.
int64_t SequenceBytes(std::span<const Prompt> prompts,
                      const GenerationParams& params);
int64_t PromptBytes(std::span<const Prompt> prompts, int64_t tokens);

// A part of an unstreamed reply, as it is kept and as it is sent.
int64_t ReplyBytes(const Generation& part);
// The same for prompts that it may repeat, which chats are not.
int64_t EchoBytes(std::span<const Prompt> prompts);
// Writing such a reply takes this many times as much.
inline constexpr int kReplyWorkFactor = 6;

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SERVING_REQUEST_COST_H_
