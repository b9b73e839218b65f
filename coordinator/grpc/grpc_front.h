#ifndef AMOEBA_COORDINATOR_GRPC_GRPC_FRONT_H_
#define AMOEBA_COORDINATOR_GRPC_GRPC_FRONT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/serving/engine.h"
#include "coordinator/serving/front_options.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace amoeba {

// A listening gRPC server with the inference, worker, health and reflection
// services.
class GrpcFront {
 public:
  // `engine` outlives the front.
  static absl::StatusOr<std::unique_ptr<GrpcFront>> Start(
      Engine& engine, const FrontOptions& options);

  // Gives the calls that are still open a moment to end, then cancels them.
  ~GrpcFront();

  // HOST:PORT.
  const std::string& address() const { return address_; }

 private:
  GrpcFront(Engine& engine, const FrontOptions& options);

  Engine& engine_;
  std::unique_ptr<grpc::Service> inference_service_;
  std::unique_ptr<grpc::Service> worker_service_;
  std::unique_ptr<grpc::Server> server_;
  std::string address_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GRPC_GRPC_FRONT_H_
