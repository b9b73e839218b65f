// What a front asks of the engine, and what it gets back, free of any wire
// format. proto/inference.proto explains the fields.
#ifndef AMOEBA_COORDINATOR_GENERATION_GENERATION_H_
#define AMOEBA_COORDINATOR_GENERATION_GENERATION_H_

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/generation/form.h"
#include "coordinator/prompt/prompt.h"
#include "coordinator/scheduling/sequence.h"
#include "coordinator/text/reply/reply_parser.h"
#include "model/protocol/step_plan.h"

namespace amoeba {

inline constexpr int kMaxPromptsPerRequest = 1024;
inline constexpr int kMaxStopStrings = 32;
inline constexpr int kMaxStopStringBytes = 256;
inline constexpr int kMaxStopTokens = 256;
inline constexpr int kMaxLogitBiases = 1024;
inline constexpr int kMaxCacheSaltBytes = 1024;
// As a number of new tokens: until the context is full.
inline constexpr int kNoLimit = std::numeric_limits<int>::max();

// How to take a chat's reply apart. See `ReplyParser::Create`.
struct ReplyMarkup {
  ReplyFormat format;
  std::string prompt_end;
  std::string tools_json;
  bool one_call = false;  // The first call ends the reply.
};

// An answer that was cut off.
struct Continuation {
  uint64_t seed = 0;
  std::vector<int32_t> tokens;
};

struct GenerationParams {
  std::vector<std::string_view> AllStopStrings() const {
    std::vector<std::string_view> all(stop_strings.begin(), stop_strings.end());
    if (!ignore_eos)
      all.insert(all.end(), end_strings.begin(), end_strings.end());
    return all;
  }

  std::optional<int> max_new_tokens;
  int usual_new_tokens = kNoLimit;  // The route's limit, if that is unset.
  std::optional<int> min_new_tokens;
  std::optional<double> max_seconds;  // From the first new token.
  SamplingParams sampling;            // But for its seed.
  int penalty_window = 0;             // As in `SequenceRequest`.
  std::optional<uint64_t> seed;
  // Results for each prompt, which are numbered in a row. The seed grows by one
  // from each to the next.
  int choices = 1;
  std::vector<std::string> stop_strings;
  std::vector<int32_t> stop_token_ids;
  // The checkpoint's stop strings, which count among its end tokens.
  std::vector<std::string> end_strings;
  bool keep_stop = false;  // The text ends after the stop, and not before it.
  bool ignore_eos = false;
  std::optional<bool> add_special_tokens;  // By default, not to a chat.
  bool skip_special_tokens = true;
  bool prompt_logprobs = false;
  // For each of the prompt's tokens, if not as many as for a new one.
  std::optional<int> prompt_alternatives;
  std::string source_language;
  std::string target_language;
  // Without this, all that the model writes is text.
  std::optional<ReplyMarkup> markup;
  bool cache_prompt = true;
  std::string cache_salt;
  // The one of the server's API keys that came with the request. The front sets
  // it.
  std::string api_key;
  ReplyForm form;  // The engine fills in what depends on the prompt.
  bool prompt_token_ids = false;
  std::map<int, Continuation> continuations;  // By prompt, with one choice.
};

struct TokenScore {
  int32_t id = 0;
  float logprob = 0;
  std::string bytes;  // Need not be UTF-8.
};

struct ScoredToken {
  TokenScore token;
  std::vector<TokenScore> alternatives;
  int text_offset = 0;  // Of a new token: the characters of output before it.
};

struct Usage {
  int prompt_tokens = 0;
  int completion_tokens = 0;
  double seconds_to_first_token = 0;
  double decode_tokens_per_second = 0;
  int cached_tokens = 0;     // Of the prompt.
  int reasoning_tokens = 0;  // Of the completion, with markup.
};

// The next part of one prompt's result.
struct Generation {
  int prompt_index = 0;  // Times `choices`, plus the number of the choice.
  std::string text;      // Valid UTF-8.
  // With markup, `text` and `logprobs` are those of the answer, without these.
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  std::vector<CallPiece> call_pieces;  // The same, for a stream.
  std::vector<int32_t> token_ids;
  std::vector<ScoredToken> logprobs;
  std::vector<ScoredToken> prompt_logprobs;
  std::vector<uint32_t> logits_digests;
  std::vector<int32_t> prompt_token_ids;  // In the first part, on request.
  std::optional<uint64_t> seed;           // In the first part.
  Usage usage;                            // So far.
  // These are set in the last part.
  std::optional<FinishReason> finish;
  std::string stop_string;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GENERATION_GENERATION_H_
