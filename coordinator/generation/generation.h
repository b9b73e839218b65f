// What a front asks of the engine, and what it gets back, free of any wire
// format. proto/inference.proto explains the fields.
#ifndef AMOEBA_COORDINATOR_GENERATION_GENERATION_H_
#define AMOEBA_COORDINATOR_GENERATION_GENERATION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/prompt/prompt.h"
#include "coordinator/scheduling/sequence.h"
#include "model/protocol/step_plan.h"

namespace amoeba {

inline constexpr int kMaxPromptsPerRequest = 1024;
inline constexpr int kMaxStopStrings = 32;
inline constexpr int kMaxStopStringBytes = 256;
inline constexpr int kMaxStopTokens = 256;
inline constexpr int kMaxLogitBiases = 1024;

struct GenerationParams {
  std::optional<int> max_new_tokens;
  SamplingParams sampling;  // But for its seed.
  std::optional<uint64_t> seed;
  // Results for each prompt, which are numbered in a row. The seed grows by one
  // from each to the next.
  int choices = 1;
  std::vector<std::string> stop_strings;
  std::vector<int32_t> stop_token_ids;
  bool ignore_eos = false;
  bool skip_special_tokens = true;
  bool prompt_logprobs = false;
  std::string source_language;
  std::string target_language;
  // Which of the server's API keys came with the request. The front sets it.
  int key_index = 0;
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
};

// The next part of one prompt's result.
struct Generation {
  int prompt_index = 0;  // Times `choices`, plus the number of the choice.
  std::string text;      // Valid UTF-8.
  std::vector<int32_t> token_ids;
  std::vector<ScoredToken> logprobs;
  std::vector<ScoredToken> prompt_logprobs;
  std::vector<uint32_t> logits_digests;
  // These two are set in the last part.
  std::optional<FinishReason> finish;
  Usage usage;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GENERATION_GENERATION_H_
