#ifndef AMOEBA_COORDINATOR_HTTP_HTTP_FRONT_H_
#define AMOEBA_COORDINATOR_HTTP_HTTP_FRONT_H_

#include <memory>

#include <atomic>
#include "absl/status/statusor.h"
#include "coordinator/http/http_server.h"
#include "coordinator/serving/engine.h"
#include "coordinator/serving/front_options.h"

namespace amoeba {

// Serves the routes of docs/http.md. `engine` outlives the server, as does
// `grpc_port`, which is 0 until that front listens.
absl::StatusOr<std::unique_ptr<HttpServer>> StartHttpFront(
    Engine& engine, const FrontOptions& options,
    const std::atomic<int>& grpc_port);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_HTTP_HTTP_FRONT_H_
