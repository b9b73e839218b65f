#include "client/client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/resumption.h"
#include "proto/inference.grpc.pb.h"

namespace amoeba::client {
namespace {

void Write(const std::string& text, v1::Prompt& out) { out.set_text(text); }

void Write(const std::vector<int32_t>& ids, v1::Prompt& out) {
  out.mutable_tokens()->mutable_ids()->Assign(ids.begin(), ids.end());
}

void Write(const Chat& chat, v1::Prompt& out) {
  out.mutable_chat()->set_tools_json(chat.tools_json);
  out.mutable_chat()->set_template_variables_json(chat.template_variables_json);
  for (const ChatMessage& message : chat.messages) {
    v1::ChatMessage& added = *out.mutable_chat()->add_messages();
    added.set_role(message.role);
    if (message.content) added.set_content(*message.content);
    added.set_extra_json(message.extra_json);
  }
}

void Write(const StructuredOutputs& in, v1::StructuredOutputs& out) {
  if (in.json) out.set_json(*in.json);
  if (in.json_object) out.set_json_object(true);
  if (in.regex) out.set_regex(*in.regex);
  for (const std::string& text : in.choice)
    out.mutable_choice()->add_texts(text);
  if (in.grammar) out.set_grammar(*in.grammar);
}

void Write(const GenerationParams& in, v1::GenerationParams& out) {
  if (in.max_new_tokens) out.set_max_new_tokens(*in.max_new_tokens);
#define AMOEBA_WRITE(type, name, ...) \
  if (in.name) out.set_##name(*in.name);
  AMOEBA_SAMPLING_PARAMS(AMOEBA_WRITE)
#undef AMOEBA_WRITE
  out.mutable_logit_bias()->insert(in.logit_bias.begin(), in.logit_bias.end());
  if (in.seed) out.set_seed(*in.seed);
  for (const std::string& stop : in.stop_strings) out.add_stop_strings(stop);
  for (const int32_t id : in.stop_token_ids) out.add_stop_token_ids(id);
  out.set_ignore_eos(in.ignore_eos);
  out.set_skip_special_tokens(in.skip_special_tokens);
  if (in.logprobs) out.set_logprobs(*in.logprobs);
  out.set_prompt_logprobs(in.prompt_logprobs);
  out.set_source_language(in.source_language);
  out.set_target_language(in.target_language);
  out.set_logits_digests(in.logits_digests);
  if (in.min_new_tokens) out.set_min_new_tokens(*in.min_new_tokens);
  out.set_cache_salt(in.cache_salt);
  if (in.cache_prompt) out.set_cache_prompt(*in.cache_prompt);
  Write(in.structured_outputs, *out.mutable_structured_outputs());
  if (out.structured_outputs().ByteSizeLong() == 0)
    out.clear_structured_outputs();
  out.set_include_stop(in.include_stop);
}

v1::GenerateRequest MakeRequest(const std::vector<Prompt>& prompts,
                                const GenerationParams& params) {
  v1::GenerateRequest request;
  for (const Prompt& prompt : prompts) {
    std::visit([&](const auto& input) { Write(input, *request.add_prompts()); },
               prompt);
  }
  Write(params, *request.mutable_params());
  return request;
}

std::vector<ScoredToken> Read(
    const google::protobuf::RepeatedPtrField<v1::ScoredToken>& tokens) {
  std::vector<ScoredToken> result;
  for (const v1::ScoredToken& token : tokens) {
    result.push_back({.id = token.id(),
                      .logprob = token.logprob(),
                      .text = token.text(),
                      .raw = token.raw(),
                      .alternatives = Read(token.alternatives())});
  }
  return result;
}

FinishReason Read(v1::FinishReason reason) {
  if (reason == v1::FINISH_REASON_UNSPECIFIED) return FinishReason::kUnfinished;
  return reason == v1::FINISH_REASON_LENGTH ? FinishReason::kLength
                                            : FinishReason::kStop;
}

Generation Read(const v1::Generation& in) {
  const v1::Usage& usage = in.usage();
  return {
      .prompt_index = in.prompt_index(),
      .text = in.text(),
      .token_ids = {in.token_ids().begin(), in.token_ids().end()},
      .logprobs = Read(in.logprobs()),
      .prompt_logprobs = Read(in.prompt_logprobs()),
      .logits_digests = {in.logits_digests().begin(),
                         in.logits_digests().end()},
      .finish_reason = Read(in.finish_reason()),
      .usage = {.prompt_tokens = usage.prompt_tokens(),
                .completion_tokens = usage.completion_tokens(),
                .seconds_to_first_token = usage.seconds_to_first_token(),
                .decode_tokens_per_second = usage.decode_tokens_per_second(),
                .cached_tokens = usage.cached_tokens()},
      .seed = in.has_seed() ? std::optional(in.seed()) : std::nullopt,
  };
}

CacheStatus Read(const v1::CacheStatus& in) {
  CacheStatus out;
#define AMOEBA_COUNT(name) out.name = in.name();
#define AMOEBA_TIME(name) AMOEBA_COUNT(name##_seconds)
  AMOEBA_CACHE_COUNTERS(AMOEBA_COUNT, AMOEBA_TIME)
#undef AMOEBA_COUNT
#undef AMOEBA_TIME
  return out;
}

WorkerStatus Read(const v1::WorkerStatus& in) {
  return {
      .pid = in.pid(),
      .host = in.host(),
      .state = in.state(),
      .device = in.device(),
      .instruction_set = in.instruction_set(),
      .threads = in.threads(),
      .rank = in.rank(),
      .budget_bytes = in.budget_bytes(),
      .memory_plan = in.memory_plan(),
      .experts = in.experts(),
      .sequences = in.sequences(),
      .kv_pages = in.kv_pages(),
      .kv_pages_used = in.kv_pages_used(),
      .cache = Read(in.cache()),
      .part = in.part(),
  };
}

ServerStatus Read(const v1::StatusResponse& in) {
  ServerStatus status = {
      .model = in.model(),
      .state = in.state(),
      .detail = in.detail(),
      .loaded_fraction = in.loaded_fraction(),
      .has_chat_template = in.has_chat_template(),
      .has_encoder = in.has_encoder(),
      .max_seq_length = in.max_seq_length(),
      .epoch = in.epoch(),
      .placement_version = in.placement_version(),
      .running_sequences = in.running_sequences(),
      .queued_sequences = in.queued_sequences(),
      .preemptions = in.preemptions(),
      .steps = in.steps(),
      .step_seconds = in.step_seconds(),
      .worker_seconds = in.worker_seconds(),
      .tensor_parallel_size = in.tensor_parallel_size(),
      .pipeline_parallel_size = in.pipeline_parallel_size(),
  };
  for (const v1::WorkerStatus& worker : in.workers()) {
    status.workers.push_back(Read(worker));
  }
  return status;
}

std::shared_ptr<grpc::Channel> NewChannel(const std::string& address,
                                          const std::string& tls_ca) {
  grpc::ChannelArguments arguments;
  // The log-probabilities of a long prompt exceed the default of 4 MB.
  arguments.SetMaxReceiveMessageSize(-1);
  // A proxy that is set for downloads cannot reach this machine's servers.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  return grpc::CreateCustomChannel(
      address,
      tls_ca.empty() ? grpc::InsecureChannelCredentials()
                     : grpc::SslCredentials({.pem_root_certs = tls_ca}),
      arguments);
}

bool WasAccepted(const grpc::ClientContext& context) {
  return context.GetServerInitialMetadata().contains("amoeba-accepted");
}

}  // namespace

struct Client::Connection {
  absl::Status Authorize(grpc::ClientContext& context) const {
    // gRPC aborts the process on any other byte in metadata.
    if (!std::ranges::all_of(api_key, absl::ascii_isprint)) {
      return absl::InvalidArgumentError(
          "the API key has a character that is not printable ASCII");
    }
    if (!api_key.empty()) {
      context.AddMetadata("authorization", "Bearer " + api_key);
    }
    return absl::OkStatus();
  }

  absl::Status Explain(const grpc::Status& status) const {
    const auto code = static_cast<absl::StatusCode>(status.error_code());
    if (code == absl::StatusCode::kUnavailable ||
        code == absl::StatusCode::kDeadlineExceeded) {
      return absl::UnavailableError(
          absl::StrCat("the server at ", address,
                       " is unavailable: ", status.error_message()));
    }
    return {code, status.error_message()};
  }

  std::string address;
  std::string api_key;
  absl::Duration resume_timeout;
  std::unique_ptr<v1::Inference::Stub> stub;
};

Client::Client(std::string address, std::string api_key,
               const std::string& tls_ca, absl::Duration resume_timeout)
    : connection_(std::make_unique<Connection>(
          std::move(address), std::move(api_key), resume_timeout)) {
  connection_->stub =
      v1::Inference::NewStub(NewChannel(connection_->address, tls_ca));
}

Client::~Client() = default;

absl::StatusOr<std::vector<Generation>> Client::Generate(
    const std::vector<Prompt>& prompts, const GenerationParams& params) const {
  const v1::GenerateRequest request = MakeRequest(prompts, params);
  v1::GenerateResponse response;
  for (Patience patience(connection_->resume_timeout);;) {
    grpc::ClientContext context;
    ABSL_RETURN_IF_ERROR(connection_->Authorize(context));
    const absl::Status status = connection_->Explain(
        connection_->stub->Generate(&context, request, &response));
    if (status.ok()) break;
    ABSL_RETURN_IF_ERROR(patience.After(status, WasAccepted(context)));
  }
  std::vector<Generation> generations;
  for (const v1::Generation& generation : response.generations()) {
    generations.push_back(Read(generation));
  }
  return generations;
}

absl::Status Client::GenerateStream(
    const std::vector<Prompt>& prompts, const GenerationParams& params,
    absl::FunctionRef<bool(const Generation&)> on_part,
    const std::stop_token& stop) const {
  Received received(MakeRequest(prompts, params));
  for (Patience patience(connection_->resume_timeout);;) {
    grpc::ClientContext context;
    ABSL_RETURN_IF_ERROR(connection_->Authorize(context));
    const auto stream =
        connection_->stub->GenerateStream(&context, received.NextRequest());
    const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
    bool wanted = true;
    for (v1::Generation part; stream->Read(&part);) {
      if (!wanted || !received.Take(part)) continue;
      if (!part.token_ids().empty()) patience.NoteProgress();
      wanted = on_part(Read(part));
      if (!wanted) context.TryCancel();
    }
    const absl::Status status = connection_->Explain(stream->Finish());
    if (!wanted || (!status.ok() && stop.stop_requested()))
      return absl::CancelledError("the caller left the stream");
    if (status.ok() || received.complete()) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(patience.After(status, WasAccepted(context)));
  }
}

absl::StatusOr<ServerStatus> Client::GetStatus(absl::Duration timeout) const {
  grpc::ClientContext context;
  ABSL_RETURN_IF_ERROR(connection_->Authorize(context));
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  v1::StatusResponse response;
  ABSL_RETURN_IF_ERROR(connection_->Explain(
      connection_->stub->GetStatus(&context, {}, &response)));
  return Read(response);
}

}  // namespace amoeba::client
