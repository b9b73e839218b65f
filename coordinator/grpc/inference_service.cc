#include "coordinator/grpc/inference_service.h"

#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "coordinator/grpc/call.h"
#include "coordinator/grpc/inference_messages.h"
#include "coordinator/serving/front_options.h"
#include "proto/inference.grpc.pb.h"

namespace amoeba {
namespace {

class InferenceService final : public v1::Inference::Service {
 public:
  InferenceService(Engine& engine, std::string model_name, std::string api_key)
      : engine_(engine),
        model_name_(std::move(model_name)),
        api_key_(std::move(api_key)) {}

  grpc::Status Generate(grpc::ServerContext* context,
                        const v1::GenerateRequest* request,
                        v1::GenerateResponse* response) override {
    int64_t bytes = 0;
    return Answer("Generate", *context, *request, [&](v1::Generation part) {
      bytes += static_cast<int64_t>(part.ByteSizeLong());
      if (bytes > kMaxUnstreamedBytes) {
        return absl::ResourceExhaustedError(absl::StrCat(
            "The reply has passed the limit of ", kMaxUnstreamedBytes >> 20,
            " MiB. Use GenerateStream."));
      }
      while (response->generations_size() <= part.prompt_index()) {
        response->add_generations();
      }
      v1::Generation& whole =
          *response->mutable_generations(part.prompt_index());
      whole.mutable_text()->append(part.text());
      part.clear_text();
      whole.MergeFrom(part);
      return absl::OkStatus();
    });
  }

  grpc::Status GenerateStream(
      grpc::ServerContext* context, const v1::GenerateRequest* request,
      grpc::ServerWriter<v1::Generation>* writer) override {
    return Answer("GenerateStream", *context, *request,
                  [&](const v1::Generation& part) {
                    return writer->Write(part) ? absl::OkStatus()
                                               : absl::CancelledError();
                  });
  }

  grpc::Status GetStatus(grpc::ServerContext* context,
                         const v1::StatusRequest* /*request*/,
                         v1::StatusResponse* response) override {
    const absl::Status access = CheckClientKey(*context, api_key_);
    if (!access.ok()) return ToGrpcStatus(access);
    response->set_model(ToValidUtf8(model_name_));
    response->set_has_chat_template(
        engine_.builder().chat_format().has_template());
    ToProto(engine_.status(), *response);
    return grpc::Status::OK;
  }

 private:
  using Emit = absl::FunctionRef<absl::Status(v1::Generation)>;

  absl::StatusOr<std::unique_ptr<Job>> Submit(
      const v1::GenerateRequest& request) {
    ABSL_RETURN_IF_ERROR(CheckPromptCount(request.prompts_size()));
    std::vector<Prompt> prompts;
    for (const v1::Prompt& prompt : request.prompts()) {
      ABSL_ASSIGN_OR_RETURN(prompts.emplace_back(), FromProto(prompt));
    }
    return engine_.Submit(prompts, FromProto(request.params()));
  }

  absl::Status Run(const grpc::ServerContext& context,
                   const v1::GenerateRequest& request, Emit emit) {
    ABSL_RETURN_IF_ERROR(CheckClientKey(context, api_key_));
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Job> job, Submit(request));
    // gRPC also cancels a call whose deadline has passed.
    return job->Run(
        [&] { return context.IsCancelled(); },
        [&](const Generation& part) { return emit(ToProto(part)); });
  }

  grpc::Status Answer(std::string_view method,
                      const grpc::ServerContext& context,
                      const v1::GenerateRequest& request, Emit emit) {
    const absl::Status status = Run(context, request, emit);
    engine_.metrics().OnRequestEnd(
        absl::StrCat("/amoeba.v1.Inference/", method), status.code());
    return ToGrpcStatus(status);
  }

  Engine& engine_;
  const std::string model_name_;
  const std::string api_key_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewInferenceService(Engine& engine,
                                                   std::string model_name,
                                                   std::string api_key) {
  return std::make_unique<InferenceService>(engine, std::move(model_name),
                                            std::move(api_key));
}

}  // namespace amoeba
