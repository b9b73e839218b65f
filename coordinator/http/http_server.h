// The seam in front of cpp-httplib, whose header is too slow to compile more
// than once.
#ifndef AMOEBA_COORDINATOR_HTTP_HTTP_SERVER_H_
#define AMOEBA_COORDINATOR_HTTP_HTTP_SERVER_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/serving/allowance.h"
#include "coordinator/serving/front_options.h"

namespace amoeba {

struct HttpBody {
  Allowance::Hold hold;
  std::string text;
};

// Its functions can be called until the response has been sent.
struct HttpRequest {
  std::string method;
  std::string path;
  // If it is an error, the request could not be read or got no thread of its
  // own. It must then be answered at once, and without its body.
  absl::Status admission;
  // Gives "" for one that is absent.
  std::function<std::string(const char* name)> header;
  // Only for a POST, and only once. Nothing is read until it is called. Fails
  // past `kMaxRequestBytes`, without room in the allowance, or if it is slow.
  std::function<absl::StatusOr<HttpBody>()> read_body;
  // Never waits.
  std::function<bool()> client_left;
};

struct HttpResponse {
  // Returns false once the client is gone, or has stopped reading.
  using Write = absl::FunctionRef<bool(std::string_view)>;

  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  std::map<std::string, std::string> headers;
  // For a large body, until it has been sent.
  std::optional<Allowance::Hold> hold;
  // If set, it is called exactly once, and writes the body piece by piece. How
  // it ended is for the server's own records.
  absl::AnyInvocable<absl::Status(Write)> stream;
};

// A listening HTTP or HTTPS server. Each request has a thread of its own, so
// that no client ever waits for another.
class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  // `allowance` outlives the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(
      const FrontOptions& options, Allowance& allowance, Handler handler);

  // Waits for every request to end.
  virtual ~HttpServer() = default;

  // Stops listening, and returns whether the requests have ended in time.
  virtual bool Stop(absl::Duration timeout) = 0;

  // Such as http://127.0.0.1:8000.
  virtual std::string url() const = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_HTTP_HTTP_SERVER_H_
