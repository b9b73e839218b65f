// The requests and replies of the client library. They mirror
// proto/inference.proto, which explains the fields and their defaults.
#ifndef AMOEBA_CLIENT_TYPES_H_
#define AMOEBA_CLIENT_TYPES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/cache_counters.h"
#include "base/sampling_params.h"

namespace amoeba::client {

struct ChatMessage {
  std::string role;
  std::optional<std::string> content;
  std::string extra_json;
};

struct Chat {
  std::vector<ChatMessage> messages;
  std::string tools_json;
  std::string template_variables_json;
};

// Text to continue, a chat to answer, or token ids.
using Prompt = std::variant<std::string, Chat, std::vector<int32_t>>;

// Set at most one. The names are vLLM's.
struct StructuredOutputs {
  std::optional<std::string> json;  // The text of a JSON Schema.
  bool json_object = false;
  std::optional<std::string> regex;
  std::vector<std::string> choice;
  std::optional<std::string> grammar;
};

struct GenerationParams {
  std::optional<int32_t> max_new_tokens;
  // An optional each: temperature, top_k, top_p, min_p and the penalties.
#define AMOEBA_DECLARE(type, name, ...) std::optional<type> name;
  AMOEBA_SAMPLING_PARAMS(AMOEBA_DECLARE)
#undef AMOEBA_DECLARE
  std::map<int32_t, float> logit_bias;
  std::optional<uint64_t> seed;
  std::vector<std::string> stop_strings;
  std::vector<int32_t> stop_token_ids;
  bool ignore_eos = false;
  bool skip_special_tokens = true;
  std::optional<int32_t> logprobs;
  bool prompt_logprobs = false;
  std::string source_language;
  std::string target_language;
  bool logits_digests = false;
  std::optional<int32_t> min_new_tokens;
  std::string cache_salt;
  std::optional<bool> cache_prompt;
  StructuredOutputs structured_outputs;
  bool include_stop = false;
};

struct ScoredToken {
  int32_t id = 0;
  float logprob = 0;
  std::string text;
  std::string raw;
  std::vector<ScoredToken> alternatives;
};

struct Usage {
  int32_t prompt_tokens = 0;
  int32_t completion_tokens = 0;
  double seconds_to_first_token = 0;
  double decode_tokens_per_second = 0;
  int32_t cached_tokens = 0;
};

enum class FinishReason : uint8_t { kUnfinished, kStop, kLength };

// A prompt's result or, in a stream, the next part of it.
struct Generation {
  int32_t prompt_index = 0;
  std::string text;
  std::vector<int32_t> token_ids;
  std::vector<ScoredToken> logprobs;
  std::vector<ScoredToken> prompt_logprobs;
  std::vector<uint32_t> logits_digests;
  FinishReason finish_reason = FinishReason::kUnfinished;
  Usage usage;
  std::optional<uint64_t> seed;  // In a prompt's first part, unless greedy.
};

struct CacheStatus {
#define AMOEBA_COUNT(name) int64_t name = 0;
#define AMOEBA_TIME(name) double name##_seconds = 0;
  AMOEBA_CACHE_COUNTERS(AMOEBA_COUNT, AMOEBA_TIME)
#undef AMOEBA_COUNT
#undef AMOEBA_TIME
};

struct WorkerStatus {
  int32_t pid = 0;
  std::string host;
  std::string state;
  std::string device;
  std::string instruction_set;
  int32_t threads = 0;
  int32_t rank = -1;
  int64_t budget_bytes = 0;
  std::string memory_plan;
  int32_t experts = 0;
  int32_t sequences = 0;
  int32_t kv_pages = 0;
  int32_t kv_pages_used = 0;
  CacheStatus cache;
  std::string part;
};

struct ServerStatus {
  std::string model;
  std::string state;
  std::string detail;
  float loaded_fraction = 0;
  bool has_chat_template = false;
  bool has_encoder = false;
  int32_t max_seq_length = 0;
  int64_t epoch = 0;
  int64_t placement_version = 0;
  int32_t running_sequences = 0;
  int32_t queued_sequences = 0;
  int64_t preemptions = 0;
  int64_t steps = 0;
  double step_seconds = 0;
  double worker_seconds = 0;
  std::vector<WorkerStatus> workers;
  int32_t tensor_parallel_size = 1;
  int32_t pipeline_parallel_size = 1;
};

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_TYPES_H_
