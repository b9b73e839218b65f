#ifndef AMOEBA_COORDINATOR_HTTP_HTTP_FRONT_H_
#define AMOEBA_COORDINATOR_HTTP_HTTP_FRONT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "coordinator/engine.h"
#include "coordinator/front_options.h"
#include "coordinator/http/http_server.h"

namespace amoeba {

// Serves the routes of docs/http.md. `engine` outlives the server.
absl::StatusOr<std::unique_ptr<HttpServer>> StartHttpFront(
    Engine& engine, const FrontOptions& options);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_HTTP_HTTP_FRONT_H_
