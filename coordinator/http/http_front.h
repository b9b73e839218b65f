#ifndef AMOEBA_COORDINATOR_HTTP_HTTP_FRONT_H_
#define AMOEBA_COORDINATOR_HTTP_HTTP_FRONT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "coordinator/http/http_server.h"
#include "coordinator/serving/engine.h"
#include "coordinator/serving/front_options.h"

namespace amoeba {

// Serves the routes of docs/http.md. `engine` outlives the server.
absl::StatusOr<std::unique_ptr<HttpServer>> StartHttpFront(
    Engine& engine, const FrontOptions& options);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_HTTP_HTTP_FRONT_H_
