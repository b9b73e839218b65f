#ifndef AMOEBA_COORDINATOR_GRPC_GRPC_FRONT_H_
#define AMOEBA_COORDINATOR_GRPC_GRPC_FRONT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/engine.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace amoeba {

// A listening gRPC server with the inference, worker, health and reflection
// services.
class GrpcFront {
 public:
  struct Options {
    std::string host = "127.0.0.1";
    int port = 50051;  // 0 picks a free one.
    std::string model_name;
    std::string api_key;
    std::string worker_token;  // Required beyond loopback.
  };

  // `engine` outlives the front.
  static absl::StatusOr<std::unique_ptr<GrpcFront>> Start(
      Engine& engine, const Options& options);

  // Gives the calls that are still open a moment to end, then cancels them.
  ~GrpcFront();

  // HOST:PORT.
  const std::string& address() const { return address_; }

 private:
  GrpcFront(Engine& engine, const Options& options);

  Engine& engine_;
  std::unique_ptr<grpc::Service> inference_service_;
  std::unique_ptr<grpc::Service> worker_service_;
  std::unique_ptr<grpc::Server> server_;
  std::string address_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GRPC_GRPC_FRONT_H_
