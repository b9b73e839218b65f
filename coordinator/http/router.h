#ifndef AMOEBA_COORDINATOR_HTTP_ROUTER_H_
#define AMOEBA_COORDINATOR_HTTP_ROUTER_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/api/call.h"
#include "coordinator/cluster/metrics.h"
#include "coordinator/http/browser_policy.h"
#include "coordinator/http/http_server.h"
#include "coordinator/serving/refusal_log.h"

namespace amoeba {

// One row of the server's table. An API is a function that returns its rows.
struct Route {
  enum class Kind : uint8_t {
    kProbe,  // Needs no key, never waits, and is answered under any load.
    kPage,   // Needs no key, and shows nothing private without one.
    kPlain,
    kGeneration,  // Counts in the metrics.
  };

  std::string_view method;
  // One that ends in a slash, but for the root, also takes every path below it.
  std::string_view path;
  Kind kind = Kind::kPlain;
  // `key` is the one of the server's API keys that came.
  std::function<absl::StatusOr<HttpResponse>(const HttpRequest&,
                                             std::string_view key)>
      answer;
  std::string (*error_json)(const absl::Status&) = ErrorJson;
};

// Does what all routes have in common: it decides who may come in, finds the
// route, and keeps the records. Thread-safe.
class Router {
 public:
  // `metrics` outlives the router, and the router its responses.
  Router(std::vector<Route> routes, BrowserPolicy browsers,
         std::vector<std::string> api_keys, Metrics& metrics);

  HttpResponse Answer(const HttpRequest& request);

 private:
  // Null if there is none.
  const Route* Find(std::string_view path) const;
  absl::StatusOr<HttpResponse> Admit(const HttpRequest& request,
                                     const Route* route) const;
  absl::Status NoRoute(std::string_view path) const;
  void Record(const Route* route, const absl::Status& status);

  const std::vector<Route> routes_;
  const BrowserPolicy browsers_;
  const std::vector<std::string> api_keys_;
  Metrics& metrics_;
  RefusalLog refusals_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_HTTP_ROUTER_H_
