#include "coordinator/grpc/inference_service.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/sizes.h"
#include "coordinator/grpc/call.h"
#include "coordinator/grpc/inference_messages.h"
#include "coordinator/grpc/request_reader.h"
#include "coordinator/grpc/watchdog.h"
#include "coordinator/prompt/request_error.h"
#include "coordinator/serving/request_cost.h"
#include "proto/inference.grpc.pb.h"

namespace amoeba {
namespace {

// Beside its thread, a call has the library's state and its stream's buffers.
constexpr int64_t kCallBytes = kThreadBytes + (32 << 10);
// A reply of this size is covered by that.
constexpr int64_t kSmallReplyBytes = 8 << 10;

// Each method is served as a stream, which looks the same to clients. Otherwise
// gRPC would read and parse every request before any could be refused.
template <typename Reply>
using Stream = grpc::ServerReaderWriter<Reply, grpc::ByteBuffer>;

void Append(v1::Generation part, v1::GenerateResponse& response) {
  while (response.generations_size() <= part.prompt_index()) {
    response.add_generations();
  }
  v1::Generation& whole = *response.mutable_generations(part.prompt_index());
  whole.mutable_text()->append(part.text());
  part.clear_text();
  whole.MergeFrom(part);
}

class InferenceService final : public v1::Inference::Service {
 public:
  InferenceService(Engine& engine, const FrontOptions& options,
                   RefusalLog& refusals)
      : engine_(engine), options_(options), refusals_(refusals) {
    Bind("Generate", &InferenceService::AnswerWhole, /*generates=*/true);
    Bind("GenerateStream", &InferenceService::AnswerInParts,
         /*generates=*/true);
    Bind("GetStatus", &InferenceService::AnswerStatus, /*generates=*/false);
  }

 private:
  template <typename Reply>
  void Bind(const std::string& name,
            absl::Status (InferenceService::*answer)(grpc::ServerContext&,
                                                     Stream<Reply>&),
            bool generates) {
    const auto* service =
        v1::GenerateRequest::descriptor()->file()->FindServiceByName(
            "Inference");
    const auto handle = [this, answer, generates,
                         route = "/amoeba.v1.Inference/" + name](
                            grpc::ServerContext* call, Stream<Reply>* stream) {
      const absl::Status status = (this->*answer)(*call, *stream);
      grpc::Status result = ToGrpcStatus(status);
      if (generates) {
        engine_.metrics().OnRequestEnd(
            route, static_cast<absl::StatusCode>(result.error_code()));
      }
      refusals_.Note(route, GrpcCodeName(status), status);
      return result;
    };
    MarkMethodStreamed(
        service->FindMethodByName(name)->index(),
        new grpc::internal::TemplatedBidiStreamingHandler<Stream<Reply>, false>(
            handle));
  }

  absl::Status AnswerWhole(grpc::ServerContext& call,
                           Stream<v1::GenerateResponse>& stream) {
    Allowance::Hold thread(engine_.allowance(), Allowance::Use::kRequests);
    ABSL_ASSIGN_OR_RETURN(auto job, Submit(call, stream, thread));
    Allowance::Hold kept(engine_.allowance(), Allowance::Use::kOutput);
    v1::GenerateResponse response;
    int64_t wire_bytes = 0;
    int64_t bytes = 0;
    ABSL_RETURN_IF_ERROR(Run(call, *job, [&](const Generation& part) {
      v1::Generation message = ToProto(part);
      wire_bytes += static_cast<int64_t>(message.ByteSizeLong());
      // It is kept as a message, and again as that is sent.
      bytes += 2 * ReplyBytes(part);
      absl::Status room =
          kept.Resize(std::max<int64_t>(bytes - kSmallReplyBytes, 0));
      if (wire_bytes > kMaxUnstreamedBytes || absl::IsOutOfRange(room)) {
        return absl::OutOfRangeError(
            absl::StrCat("The reply has passed the limit of ",
                         FormatSize(std::min(wire_bytes, kMaxUnstreamedBytes)),
                         ". Use GenerateStream."));
      }
      Append(std::move(message), response);
      return room;
    }));
    job.reset();
    return Write(call, stream, response);
  }

  absl::Status AnswerInParts(grpc::ServerContext& call,
                             Stream<v1::Generation>& stream) {
    Allowance::Hold thread(engine_.allowance(), Allowance::Use::kRequests);
    ABSL_ASSIGN_OR_RETURN(const auto job, Submit(call, stream, thread));
    return Run(call, *job, [&](const Generation& part) {
      return Write(call, stream, ToProto(part));
    });
  }

  // Its request says nothing, so it needs no room and answers under any load.
  absl::Status AnswerStatus(grpc::ServerContext& call,
                            Stream<v1::StatusResponse>& stream) {
    ABSL_RETURN_IF_ERROR(CheckClientKey(call, options_.api_keys).status());
    v1::StatusResponse response;
    response.set_model(ToValidUtf8(options_.model_name));
    response.set_has_chat_template(
        engine_.builder().chat_format().has_template());
    ToProto(engine_.status(), response);
    return Write(call, stream, response);
  }

  template <typename Reply>
  absl::StatusOr<std::unique_ptr<Job>> Submit(grpc::ServerContext& call,
                                              Stream<Reply>& stream,
                                              Allowance::Hold& thread) {
    ABSL_ASSIGN_OR_RETURN(const std::string_view key,
                          CheckClientKey(call, options_.api_keys));
    ABSL_RETURN_IF_ERROR(thread.Resize(kCallBytes));
    Allowance::Hold work(engine_.allowance(), Allowance::Use::kWork);
    v1::GenerateRequest request;
    ABSL_RETURN_IF_ERROR(ReadRequest(
        call, [&](grpc::ByteBuffer* into) { return stream.Read(into); },
        watchdog_, engine_.allowance(),
        LongestPromptText(engine_.max_seq_length()), work, request));
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Job> job, Submit(request, key));
    // So that a client can tell a server that was lost from one never reached.
    call.AddInitialMetadata("amoeba-accepted", "1");
    stream.SendInitialMetadata();
    return job;
  }

  absl::StatusOr<std::unique_ptr<Job>> Submit(
      const v1::GenerateRequest& request, std::string_view key) {
    ABSL_RETURN_IF_ERROR(CheckPromptCount(request.prompts_size()));
    std::vector<Prompt> prompts;
    for (const v1::Prompt& prompt : request.prompts()) {
      ABSL_ASSIGN_OR_RETURN(prompts.emplace_back(), FromProto(prompt));
    }
    GenerationParams params =
        FromProto(request.params(), engine_.builder().defaults());
    params.api_key = key;
    for (int i = 0; i < request.prompts_size(); ++i) {
      if (!request.prompts(i).has_continuation()) continue;
      const v1::Continuation& from = request.prompts(i).continuation();
      params.continuations[i] = {
          from.seed(), {from.token_ids().begin(), from.token_ids().end()}};
    }
    return engine_.Submit(prompts, std::move(params));
  }

  static absl::Status Run(
      const grpc::ServerContext& call, Job& job,
      absl::FunctionRef<absl::Status(const Generation&)> emit) {
    // gRPC also cancels a call whose deadline has passed.
    return job.Run([&] { return call.IsCancelled(); }, emit);
  }

  template <typename Reply>
  absl::Status Write(grpc::ServerContext& call, Stream<Reply>& stream,
                     const Reply& message) {
    const auto judge = [&](absl::Duration waited) {
      if (waited < options_.unread_timeout) return absl::OkStatus();
      return WithPayload(absl::ResourceExhaustedError(absl::StrCat(
                             "The client read nothing for ",
                             absl::FormatDuration(options_.unread_timeout),
                             ". Read the stream as it arrives.")),
                         kCodePayload, "client_too_slow");
    };
    return watchdog_.Run(call, judge, [&] { return stream.Write(message); });
  }

  Engine& engine_;
  const FrontOptions& options_;
  RefusalLog& refusals_;
  Watchdog watchdog_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewInferenceService(Engine& engine,
                                                   const FrontOptions& options,
                                                   RefusalLog& refusals) {
  return std::make_unique<InferenceService>(engine, options, refusals);
}

}  // namespace amoeba
