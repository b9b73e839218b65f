#ifndef AMOEBA_COORDINATOR_GRPC_WORKER_SERVICE_H_
#define AMOEBA_COORDINATOR_GRPC_WORKER_SERVICE_H_

#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "coordinator/serving/engine.h"
#include "coordinator/serving/refusal_log.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/server_context.h"

namespace amoeba {

using AdmitWorker = std::function<absl::Status(const grpc::ServerContextBase&)>;

// The service of proto/worker.proto. `engine` and `refusals` outlive it.
std::unique_ptr<grpc::Service> NewWorkerService(Engine& engine,
                                                RefusalLog& refusals,
                                                AdmitWorker admit);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GRPC_WORKER_SERVICE_H_
