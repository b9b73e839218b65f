#include "coordinator/grpc/grpc_front.h"

#include <chrono>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/access.h"
#include "coordinator/grpc/call.h"
#include "coordinator/grpc/inference_service.h"
#include "coordinator/grpc/worker_admission.h"
#include "coordinator/grpc/worker_service.h"
#include "coordinator/serving/request_cost.h"
#include "grpc/grpc.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/support/server_interceptor.h"

namespace amoeba {
namespace {

namespace hooks = grpc::experimental;

// What a call may send before it is read. gRPC would grow this to megabytes.
constexpr int kUnreadBytesPerCall = 4 << 10;
// The launcher's workers should not wait a round trip in the middle of a
// report.
constexpr int kUnreadBytesPerLocalCall = 64 << 10;
// A connection without calls then gives up its place. Clients connect again.
constexpr int kIdleMilliseconds = 60'000;
// Of the library's memory: a connection, and a call that has no thread yet.
constexpr int64_t kConnectionBytes = 32 << 10;
constexpr int64_t kPendingCallBytes = 32 << 10;

// Makes the library's reflection service ask for the API key.
class ReflectionGuard final : public hooks::ServerInterceptorFactoryInterface {
 public:
  ReflectionGuard(const FrontOptions& options, RefusalLog& refusals)
      : options_(options), refusals_(refusals) {}

  hooks::Interceptor* CreateServerInterceptor(
      hooks::ServerRpcInfo* call) override {
    const char* method = call->method();
    if (method == nullptr ||
        !std::string_view(method).starts_with("/grpc.reflection.")) {
      return nullptr;
    }
    return new Check(*call->server_context(), *this);
  }

 private:
  struct Check final : hooks::Interceptor {
    Check(grpc::ServerContextBase& context, const ReflectionGuard& guard)
        : context(context), guard(guard) {}

    void Intercept(hooks::InterceptorBatchMethods* batch) override {
      if (batch->QueryInterceptionHookPoint(
              hooks::InterceptionHookPoints::POST_RECV_INITIAL_METADATA)) {
        const absl::Status access =
            CheckClientKey(context, guard.options_.api_keys).status();
        guard.refusals_.Note("gRPC reflection", GrpcCodeName(access), access);
        if (!access.ok()) EndCall(context, access);
      }
      batch->Proceed();
    }

    grpc::ServerContextBase& context;
    const ReflectionGuard& guard;
  };

  const FrontOptions& options_;
  RefusalLog& refusals_;
};

std::shared_ptr<grpc::ServerCredentials> Credentials(
    const std::optional<TlsIdentity>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({tls->key, tls->certificates});
  return grpc::SslServerCredentials(options);
}

// Bounds what the library takes before the services can count it.
void SetLimits(const Allowance& allowance, int unread_bytes,
               grpc::ServerBuilder& builder) {
  // Workers ping to notice a coordinator that they can no longer reach.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                             unread_bytes);
  const int64_t bytes = allowance.grpc_connection_bytes();
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS,
                             static_cast<int>(bytes / kConnectionBytes));
  for (const char* name : {GRPC_ARG_SERVER_MAX_PENDING_REQUESTS,
                           GRPC_ARG_SERVER_MAX_PENDING_REQUESTS_HARD_LIMIT}) {
    builder.AddChannelArgument(name,
                               static_cast<int>(bytes / kPendingCallBytes));
  }
  // The last resort, for what never reaches our services: past it, the library
  // drops calls of its own choice.
  const int64_t requests = allowance.Most(Allowance::Use::kRequests);
  grpc::ResourceQuota quota;
  quota.Resize(bytes + allowance.Most(Allowance::Use::kMessages) + requests);
  quota.SetMaxThreads(static_cast<int>(requests / kThreadBytes));
  builder.SetResourceQuota(quota);
}

}  // namespace

GrpcFront::GrpcFront(Engine& engine, FrontOptions options)
    : engine_(engine), options_(std::move(options)) {}

absl::StatusOr<std::unique_ptr<GrpcFront>> GrpcFront::Start(
    Engine& engine, const FrontOptions& options) {
  if (options.worker_token.empty() && options.local_secret.empty() &&
      !IsLoopback(options.host)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "With --host ", options.host,
        ", workers need a token to join, since they see every prompt. Set "
        "AMOEBA_WORKER_TOKEN to a secret, here and for each worker."));
  }
  auto front = absl::WrapUnique(new GrpcFront(engine, options));
  // First, since the second turns more services on for every later server.
  ABSL_RETURN_IF_ERROR(front->ListenLocally());
  ABSL_RETURN_IF_ERROR(front->ListenOnPort());
  engine.WatchState([health = front->public_.server->GetHealthCheckService()](
                        ServerState state) {
    for (const char* service : {"", "amoeba.v1.Inference"}) {
      health->SetServingStatus(service, state == ServerState::kReady);
    }
  });
  return front;
}

absl::Status GrpcFront::ListenLocally() {
  if (options_.local_address.empty()) return absl::OkStatus();
  local_.inference = NewInferenceService(engine_, options_, refusals_);
  local_.workers = NewWorkerService(
      engine_, refusals_, [this](const grpc::ServerContextBase& call) {
        return AdmitLocalWorker(call, options_);
      });
  grpc::ServerBuilder builder;
  builder.AddListeningPort(options_.local_address,
                           grpc::InsecureServerCredentials());
  SetLimits(engine_.allowance(), kUnreadBytesPerLocalCall, builder);
  builder.RegisterService(local_.inference.get());
  builder.RegisterService(local_.workers.get());
  local_.server = builder.BuildAndStart();
  if (local_.server != nullptr) return absl::OkStatus();
  return absl::UnavailableError("Cannot listen on " + options_.local_address);
}

absl::Status GrpcFront::ListenOnPort() {
  public_.inference = NewInferenceService(engine_, options_, refusals_);
  public_.workers = NewWorkerService(
      engine_, refusals_, [this](const grpc::ServerContextBase& call) {
        return AdmitJoiningWorker(call, options_, port_);
      });
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  const std::string wanted = JoinHostPort(options_.host, options_.grpc_port);
  builder.AddListeningPort(wanted, Credentials(options_.tls), &port_);
  // Otherwise a second server would silently share the first one's port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS,
                             kIdleMilliseconds);
  SetLimits(engine_.allowance(), kUnreadBytesPerCall, builder);
  if (!options_.api_keys.empty()) {
    std::vector<std::unique_ptr<hooks::ServerInterceptorFactoryInterface>>
        guards;
    guards.push_back(std::make_unique<ReflectionGuard>(options_, refusals_));
    builder.experimental().SetInterceptorCreators(std::move(guards));
  }
  builder.RegisterService(public_.inference.get());
  builder.RegisterService(public_.workers.get());
  public_.server = builder.BuildAndStart();
  if (public_.server != nullptr) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "Cannot listen on ", wanted,
      ": the port is in use or reserved, or the host is not this machine. "
      "Choose another --grpc-port or --host."));
}

std::string GrpcFront::address() const {
  return JoinHostPort(options_.host, port_);
}

GrpcFront::~GrpcFront() {
  engine_.WatchState(nullptr);
  // After a failed start, there is nothing to wait for.
  const auto deadline = std::chrono::system_clock::now() +
                        std::chrono::seconds(public_.server ? 2 : 0);
  for (const Listener* listener : {&public_, &local_}) {
    if (listener->server) listener->server->Shutdown(deadline);
  }
}

}  // namespace amoeba
