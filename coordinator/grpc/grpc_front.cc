#include "coordinator/grpc/grpc_front.h"

#include <arpa/inet.h>

#include <chrono>

#include "absl/memory/memory.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "coordinator/grpc/inference_service.h"
#include "coordinator/grpc/worker_service.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"

namespace amoeba {
namespace {

constexpr int kMaxMessageBytes = 4 << 20;

bool IsLoopback(const std::string& host) {
  in_addr address = {};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) {
    return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  return host == "localhost" || host == "::1" || host == "[::1]";
}

std::string JoinHostPort(const std::string& host, int port) {
  const bool bare_ipv6 = absl::StrContains(host, ':') && !host.starts_with('[');
  return bare_ipv6 ? absl::StrCat("[", host, "]:", port)
                   : absl::StrCat(host, ":", port);
}

}  // namespace

GrpcFront::GrpcFront(Engine& engine, const Options& options)
    : engine_(engine),
      inference_service_(
          NewInferenceService(engine, options.model_name, options.api_key)),
      worker_service_(NewWorkerService(engine, options.worker_token)) {}

absl::StatusOr<std::unique_ptr<GrpcFront>> GrpcFront::Start(
    Engine& engine, const Options& options) {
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
  const std::string wanted = JoinHostPort(options.host, options.port);
  int port = 0;
  builder.AddListeningPort(wanted, grpc::InsecureServerCredentials(), &port);
  // Otherwise a second server would silently share the first one's port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Workers ping to notice a coordinator that they can no longer reach.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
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
