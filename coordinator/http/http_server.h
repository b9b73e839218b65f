// The seam in front of cpp-httplib, whose header is too slow to compile more
// than once.
#ifndef AMOEBA_COORDINATOR_HTTP_HTTP_SERVER_H_
#define AMOEBA_COORDINATOR_HTTP_HTTP_SERVER_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/serving/front_options.h"

namespace amoeba {

struct HttpRequest {
  std::string method;
  std::string path;
  std::string authorization;
  // Only for a POST, and only once. Nothing is read until it is called. Fails
  // with kOutOfRange past `kMaxRequestBytes`.
  std::function<absl::StatusOr<std::string>()> read_body;
  // Never waits, and can be called until the response has been sent.
  std::function<bool()> client_left;
};

struct HttpResponse {
  // Returns false once the client is gone.
  using Write = absl::FunctionRef<bool(std::string_view)>;

  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  std::map<std::string, std::string> headers;
  // If set, it is called exactly once, and writes the body piece by piece.
  absl::AnyInvocable<void(Write)> stream;
};

// A listening HTTP or HTTPS server. Each connection has a thread of its own, so
// that no client ever waits for another.
class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(
      const FrontOptions& options, Handler handler);

  // Waits for every connection to end.
  virtual ~HttpServer() = default;

  // Stops listening, and returns whether the connections have ended in time.
  // The library cannot break off one whose client is stuck.
  virtual bool Stop(absl::Duration timeout) = 0;

  // Such as http://127.0.0.1:8000.
  virtual std::string url() const = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_HTTP_HTTP_SERVER_H_
