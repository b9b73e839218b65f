#ifndef AMOEBA_COORDINATOR_HTTP_BROWSER_POLICY_H_
#define AMOEBA_COORDINATOR_HTTP_BROWSER_POLICY_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/http/http_server.h"
#include "coordinator/serving/front_options.h"

namespace amoeba {

// Keeps web pages from using the server through their visitors' browsers,
// unless its owner has named them. Thread-safe.
class BrowserPolicy {
 public:
  // Fails if an allowed origin or host is not one.
  static absl::StatusOr<BrowserPolicy> Create(const FrontOptions& options);

  // A browser names the page in Origin on every POST, and on whatever else the
  // page could read the response to.
  absl::Status CheckOrigin(const HttpRequest& request) const;
  // Except for a page whose own name has been pointed at loopback. Its requests
  // have that name in Host.
  absl::Status CheckHost(const HttpRequest& request) const;

  static bool IsPreflight(const HttpRequest& request);
  // Lets an allowed page read `response`, or go on after a preflight.
  void AddHeaders(const HttpRequest& request, HttpResponse& response) const;

 private:
  BrowserPolicy() = default;

  bool Allows(std::string_view origin) const;

  std::vector<std::string> origins_;
  std::vector<std::string> hosts_;
  bool has_keys_ = false;
  bool checks_host_ = false;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_HTTP_BROWSER_POLICY_H_
