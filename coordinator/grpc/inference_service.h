#ifndef AMOEBA_COORDINATOR_GRPC_INFERENCE_SERVICE_H_
#define AMOEBA_COORDINATOR_GRPC_INFERENCE_SERVICE_H_

#include <memory>

#include "coordinator/serving/engine.h"
#include "coordinator/serving/front_options.h"
#include "coordinator/serving/refusal_log.h"
#include "grpcpp/impl/service_type.h"

namespace amoeba {

// The service of proto/inference.proto. The arguments outlive it.
std::unique_ptr<grpc::Service> NewInferenceService(Engine& engine,
                                                   const FrontOptions& options,
                                                   RefusalLog& refusals);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GRPC_INFERENCE_SERVICE_H_
