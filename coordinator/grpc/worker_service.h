#ifndef AMOEBA_COORDINATOR_GRPC_WORKER_SERVICE_H_
#define AMOEBA_COORDINATOR_GRPC_WORKER_SERVICE_H_

#include <memory>
#include <string>

#include "coordinator/serving/engine.h"
#include "grpcpp/impl/service_type.h"

namespace amoeba {

// The service of proto/worker.proto. `engine` outlives it. Calls need `token`
// as their bearer token, unless it is empty.
std::unique_ptr<grpc::Service> NewWorkerService(Engine& engine,
                                                std::string token);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GRPC_WORKER_SERVICE_H_
