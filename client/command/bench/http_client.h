#ifndef AMOEBA_CLIENT_COMMAND_BENCH_HTTP_CLIENT_H_
#define AMOEBA_CLIENT_COMMAND_BENCH_HTTP_CLIENT_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace amoeba::client::bench {

// Requests to one server over HTTP or HTTPS. It keeps connections open, so that
// handshakes stay out of the timings. Safe to use from any thread.
//
// An answer whose status is not 200 is an error with the start of its body.
class HttpClient {
 public:
  // `base_url` is put before each path. `tls_ca` is a file of the certificates
  // to trust in place of the system's, or empty.
  static absl::StatusOr<std::unique_ptr<HttpClient>> Create(
      std::string_view base_url, const std::string& api_key,
      const std::string& tls_ca);

  virtual ~HttpClient() = default;

  virtual absl::StatusOr<std::string> Get(std::string_view path) = 0;
  // Hands over the answer's bytes as they arrive, until `on_bytes` fails.
  virtual absl::Status PostJson(
      std::string_view path, std::string body,
      absl::FunctionRef<absl::Status(std::string_view)> on_bytes) = 0;
};

}  // namespace amoeba::client::bench

#endif  // AMOEBA_CLIENT_COMMAND_BENCH_HTTP_CLIENT_H_
