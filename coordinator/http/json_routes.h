// What the routes with a JSON body have in common: they read it, and generate,
// within the engine's allowance. An API supplies only the translation.
#ifndef AMOEBA_COORDINATOR_HTTP_JSON_ROUTES_H_
#define AMOEBA_COORDINATOR_HTTP_JSON_ROUTES_H_

#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/api/call.h"
#include "coordinator/api/request_body.h"
#include "coordinator/http/router.h"
#include "coordinator/serving/engine.h"

namespace amoeba {

// Replies whole or with server-sent events. `engine` outlives the route.
Route GenerationRoute(
    std::string_view path, Engine& engine,
    std::function<absl::StatusOr<GenerationCall>(RequestBody&)> read);

// Replies with the JSON that `answer` gives, which may tokenize any text.
Route TextRoute(
    std::string_view path, Engine& engine,
    std::function<absl::StatusOr<std::string>(RequestBody&)> answer);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_HTTP_JSON_ROUTES_H_
