#ifndef AMOEBA_COORDINATOR_GRPC_GRPC_FRONT_H_
#define AMOEBA_COORDINATOR_GRPC_GRPC_FRONT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/serving/engine.h"
#include "coordinator/serving/front_options.h"
#include "coordinator/serving/refusal_log.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace amoeba {

// A listening gRPC server with the inference, worker, health and reflection
// services. The launcher and its workers have a second one, so that what the
// first does against a flood never cuts them off.
class GrpcFront {
 public:
  // `engine` outlives the front.
  static absl::StatusOr<std::unique_ptr<GrpcFront>> Start(
      Engine& engine, const FrontOptions& options);

  // Gives the calls that are still open a moment to end, then cancels them.
  ~GrpcFront();

  // HOST:PORT.
  std::string address() const;
  int port() const { return port_; }

 private:
  struct Listener {
    std::unique_ptr<grpc::Service> inference;
    std::unique_ptr<grpc::Service> workers;
    std::unique_ptr<grpc::Server> server;
  };

  GrpcFront(Engine& engine, FrontOptions options);

  absl::Status ListenLocally();
  absl::Status ListenOnPort();

  Engine& engine_;
  const FrontOptions options_;
  RefusalLog refusals_;
  int port_ = 0;
  Listener local_;
  Listener public_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GRPC_GRPC_FRONT_H_
