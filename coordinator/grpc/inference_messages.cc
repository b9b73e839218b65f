#include "coordinator/grpc/inference_messages.h"

#include <vector>

#include "absl/status/status_macros.h"
#include "base/cache_counters.h"
#include "base/sampling_params.h"
#include "coordinator/prompt/prompt_encoder.h"
#include "model/spec/division.h"

namespace amoeba {
namespace {

void ToProto(const TokenScore& from, v1::ScoredToken& to) {
  to.set_id(from.id);
  to.set_logprob(from.logprob);
  to.set_text(ToValidUtf8(from.bytes));
  to.set_raw(from.bytes);
}

void ToProto(const ScoredToken& from, v1::ScoredToken& to) {
  ToProto(from.token, to);
  for (const TokenScore& score : from.alternatives) {
    ToProto(score, *to.add_alternatives());
  }
}

void ToProto(const WorkerStatus& from, v1::WorkerStatus& to) {
  to.set_pid(static_cast<int32_t>(from.hello.pid));
  to.set_host(from.hello.host);
  to.set_state(StateName(from.state));
  to.set_device(from.hello.device);
  to.set_threads(from.hello.threads);
  to.set_rank(from.rank);
  to.set_part(Describe(from.part));
  to.set_budget_bytes(from.loaded.budget_bytes);
  to.set_memory_plan(from.loaded.memory_plan);
  to.set_experts(from.experts);
  to.set_sequences(from.sequences);
  to.set_kv_pages(from.loaded.kv_pages);
  to.set_kv_pages_used(from.kv_pages_used);
  v1::CacheStatus& cache = *to.mutable_cache();
#define AMOEBA_COUNT(name) cache.set_##name(from.cache.name);
#define AMOEBA_TIME(name)     \
  cache.set_##name##_seconds( \
      absl::ToDoubleSeconds(absl::Microseconds(from.cache.name##_micros)));
  AMOEBA_CACHE_COUNTERS(AMOEBA_COUNT, AMOEBA_TIME)
#undef AMOEBA_COUNT
#undef AMOEBA_TIME
}

std::optional<AnswerForm> FromProto(const v1::StructuredOutputs& from) {
  using Kind = AnswerForm::Kind;
  const auto& choices = from.choice().texts();
  if (from.has_json())
    return AnswerForm{Kind::kSchema, {from.json()}, "structured_outputs.json"};
  if (from.json_object())
    return AnswerForm::AnyObject("structured_outputs.json_object");
  if (from.has_regex())
    return AnswerForm{Kind::kRegex, {from.regex()}, "structured_outputs.regex"};
  if (from.has_choice())
    return AnswerForm{Kind::kChoice,
                      {choices.begin(), choices.end()},
                      "structured_outputs.choice"};
  if (from.has_grammar())
    return AnswerForm{
        Kind::kGrammar, {from.grammar()}, "structured_outputs.grammar"};
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Prompt> FromProto(const v1::Prompt& prompt) {
  if (prompt.has_text()) return prompt.text();
  if (prompt.has_tokens()) {
    const auto& ids = prompt.tokens().ids();
    return std::vector<int32_t>(ids.begin(), ids.end());
  }
  if (!prompt.has_chat()) {
    return absl::InvalidArgumentError(
        "A prompt must have one of text, chat and tokens");
  }
  ABSL_RETURN_IF_ERROR(CheckMessageCount(prompt.chat().messages_size()));
  Chat chat = {
      .tools_json = prompt.chat().tools_json(),
      .template_variables_json = prompt.chat().template_variables_json()};
  for (const v1::ChatMessage& from : prompt.chat().messages()) {
    ChatMessage& to = chat.messages.emplace_back();
    to.role = from.role();
    if (from.has_content()) to.content = from.content();
    to.extra_json = from.extra_json();
  }
  return chat;
}

GenerationParams FromProto(const v1::GenerationParams& from,
                           GenerationParams to) {
  SamplingParams& sampling = to.sampling;
  if (from.has_max_new_tokens()) to.max_new_tokens = from.max_new_tokens();
  if (from.has_min_new_tokens()) to.min_new_tokens = from.min_new_tokens();
#define AMOEBA_READ(type, name, ...) \
  if (from.has_##name()) sampling.name = from.name();
  AMOEBA_SAMPLING_PARAMS(AMOEBA_READ)
#undef AMOEBA_READ
  for (const auto& [token, bias] : from.logit_bias()) {
    sampling.logit_bias.push_back({token, bias});
  }
  if (from.has_logprobs()) sampling.logprobs = from.logprobs();
  sampling.logits_digest = from.logits_digests();
  if (from.has_seed()) to.seed = from.seed();
  to.stop_strings.assign(from.stop_strings().begin(),
                         from.stop_strings().end());
  to.stop_token_ids.assign(from.stop_token_ids().begin(),
                           from.stop_token_ids().end());
  to.ignore_eos = from.ignore_eos();
  if (from.has_skip_special_tokens()) {
    to.skip_special_tokens = from.skip_special_tokens();
  }
  to.prompt_logprobs = from.prompt_logprobs();
  to.source_language = from.source_language();
  to.target_language = from.target_language();
  to.cache_salt = from.cache_salt();
  if (from.has_cache_prompt()) to.cache_prompt = from.cache_prompt();
  to.keep_stop = from.include_stop();
  to.prompt_token_ids = from.prompt_token_ids();
  to.form.answer = FromProto(from.structured_outputs());
  return to;
}

v1::Generation ToProto(const Generation& from) {
  v1::Generation to;
  to.set_prompt_index(from.prompt_index);
  to.set_text(from.text);
  to.mutable_token_ids()->Add(from.token_ids.begin(), from.token_ids.end());
  for (const ScoredToken& token : from.logprobs) {
    ToProto(token, *to.add_logprobs());
  }
  for (const ScoredToken& token : from.prompt_logprobs) {
    ToProto(token, *to.add_prompt_logprobs());
  }
  to.mutable_logits_digests()->Add(from.logits_digests.begin(),
                                   from.logits_digests.end());
  to.mutable_prompt_token_ids()->Add(from.prompt_token_ids.begin(),
                                     from.prompt_token_ids.end());
  to.set_stop_string(from.stop_string);
  if (from.seed) to.set_seed(*from.seed);
  if (from.finish) {
    to.set_finish_reason(from.finish == FinishReason::kStop
                             ? v1::FINISH_REASON_STOP
                             : v1::FINISH_REASON_LENGTH);
    v1::Usage& usage = *to.mutable_usage();
    usage.set_prompt_tokens(from.usage.prompt_tokens);
    usage.set_completion_tokens(from.usage.completion_tokens);
    usage.set_cached_tokens(from.usage.cached_tokens);
    usage.set_seconds_to_first_token(from.usage.seconds_to_first_token);
    usage.set_decode_tokens_per_second(from.usage.decode_tokens_per_second);
  }
  return to;
}

void ToProto(const ServerStatus& from, v1::StatusResponse& to) {
  to.set_state(StateName(from.state));
  to.set_detail(ToValidUtf8(from.detail));
  to.set_loaded_fraction(from.loaded_fraction);
  to.set_has_encoder(from.has_encoder);
  to.set_max_seq_length(from.max_seq_length);
  to.set_epoch(from.epoch);
  to.set_placement_version(from.placement_version);
  to.set_running_sequences(from.running_sequences);
  to.set_queued_sequences(from.queued_sequences);
  to.set_preemptions(from.counts.preemptions);
  to.set_steps(from.steps);
  to.set_tensor_parallel_size(from.tensor_size);
  to.set_pipeline_parallel_size(from.stages);
  to.set_step_seconds(absl::ToDoubleSeconds(from.step_time));
  to.set_worker_seconds(absl::ToDoubleSeconds(from.worker_time));
  for (const WorkerStatus& status : from.workers) {
    v1::WorkerStatus& worker = *to.add_workers();
    ToProto(status, worker);
    worker.set_instruction_set(from.instruction_set);
  }
}

}  // namespace amoeba
