#ifndef AMOEBA_COORDINATOR_GRPC_INFERENCE_SERVICE_H_
#define AMOEBA_COORDINATOR_GRPC_INFERENCE_SERVICE_H_

#include <memory>
#include <string>

#include "coordinator/serving/engine.h"
#include "grpcpp/impl/service_type.h"

namespace amoeba {

// The service of proto/inference.proto. `engine` outlives it. Calls need
// `api_key` as their bearer token, unless it is empty.
std::unique_ptr<grpc::Service> NewInferenceService(Engine& engine,
                                                   std::string model_name,
                                                   std::string api_key);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GRPC_INFERENCE_SERVICE_H_
