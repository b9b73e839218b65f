#include "coordinator/grpc/grpc_front.h"

#include <chrono>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "base/access.h"
#include "coordinator/grpc/call.h"
#include "coordinator/grpc/inference_service.h"
#include "coordinator/grpc/worker_service.h"
#include "grpc/grpc.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/support/server_interceptor.h"

namespace amoeba {
namespace {

namespace hooks = grpc::experimental;

// Makes the library's reflection service ask for the API key.
class ReflectionGuard final : public hooks::ServerInterceptorFactoryInterface {
 public:
  explicit ReflectionGuard(std::string api_key)
      : api_key_(std::move(api_key)) {}

  hooks::Interceptor* CreateServerInterceptor(
      hooks::ServerRpcInfo* call) override {
    const char* method = call->method();
    if (method == nullptr ||
        !std::string_view(method).starts_with("/grpc.reflection.")) {
      return nullptr;
    }
    return new Check(*call->server_context(), api_key_);
  }

 private:
  struct Check final : hooks::Interceptor {
    Check(grpc::ServerContextBase& context, std::string_view api_key)
        : context(context), api_key(api_key) {}

    void Intercept(hooks::InterceptorBatchMethods* batch) override {
      if (batch->QueryInterceptionHookPoint(
              hooks::InterceptionHookPoints::POST_RECV_INITIAL_METADATA)) {
        const absl::Status access = CheckClientKey(context, api_key);
        if (!access.ok()) {
          grpc_call_cancel_with_status(
              context.c_call(), GRPC_STATUS_UNAUTHENTICATED,
              std::string(access.message()).c_str(), nullptr);
        }
      }
      batch->Proceed();
    }

    grpc::ServerContextBase& context;
    std::string_view api_key;
  };

  const std::string api_key_;
};

std::shared_ptr<grpc::ServerCredentials> Credentials(
    const std::optional<TlsIdentity>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({tls->key, tls->certificates});
  return grpc::SslServerCredentials(options);
}

}  // namespace

GrpcFront::GrpcFront(Engine& engine, const FrontOptions& options)
    : engine_(engine),
      inference_service_(
          NewInferenceService(engine, options.model_name, options.api_key)),
      worker_service_(NewWorkerService(engine, options.worker_token)) {}

absl::StatusOr<std::unique_ptr<GrpcFront>> GrpcFront::Start(
    Engine& engine, const FrontOptions& options) {
  if (options.worker_token.empty() && !IsLoopback(options.host)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "--host ", options.host,
        " lets other machines join as workers, which see every prompt. Set "
        "AMOEBA_WORKER_TOKEN to a secret, here and for each worker."));
  }
  auto front = absl::WrapUnique(new GrpcFront(engine, options));
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  const std::string wanted = JoinHostPort(options.host, options.grpc_port);
  int port = 0;
  builder.AddListeningPort(wanted, Credentials(options.tls), &port);
  if (!options.local_address.empty()) {
    builder.AddListeningPort(options.local_address,
                             grpc::InsecureServerCredentials());
  }
  // Otherwise a second server would silently share the first one's port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Workers ping to notice a coordinator that they can no longer reach.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  if (!options.api_key.empty()) {
    std::vector<std::unique_ptr<hooks::ServerInterceptorFactoryInterface>>
        guards;
    guards.push_back(std::make_unique<ReflectionGuard>(options.api_key));
    builder.experimental().SetInterceptorCreators(std::move(guards));
  }
  builder.RegisterService(front->inference_service_.get());
  builder.RegisterService(front->worker_service_.get());
  front->server_ = builder.BuildAndStart();
  if (front->server_ == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        "Cannot listen on ", wanted,
        ": the port is in use or reserved, or the host is not this machine. "
        "Choose another --grpc-port or --host."));
  }
  front->address_ = JoinHostPort(options.host, port);
  engine.WatchState(
      [health = front->server_->GetHealthCheckService()](ServerState state) {
        for (const char* service : {"", "amoeba.v1.Inference"}) {
          health->SetServingStatus(service, state == ServerState::kReady);
        }
      });
  return front;
}

GrpcFront::~GrpcFront() {
  if (server_ == nullptr) return;
  engine_.WatchState(nullptr);
  server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(2));
}

}  // namespace amoeba
