#ifndef AMOEBA_CLIENT_CLIENT_H_
#define AMOEBA_CLIENT_CLIENT_H_

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/types.h"

namespace amoeba::client {

// A connection to an Amoeba server, made on first use and remade when it is
// lost. Calls block, and are safe from any thread. An error has the server's
// own code and message, or is `kUnavailable` and names the address.
//
// If a server is lost after it has accepted a request, the call goes on with
// whichever server next answers at the address. A stream continues after the
// last part that it gave, with the tokens that it would have had.
class Client {
 public:
  // `address` is HOST:PORT. With `tls_ca`, the PEM text of the certificates to
  // trust, the connection uses TLS. A call waits for `resume_timeout` for a
  // server to take the place of one that was lost.
  explicit Client(std::string address, std::string api_key = "",
                  const std::string& tls_ca = "",
                  absl::Duration resume_timeout = absl::Seconds(30));
  ~Client();

  // One result for each prompt, in order.
  absl::StatusOr<std::vector<Generation>> Generate(
      const std::vector<Prompt>& prompts, const GenerationParams& params) const;

  // Hands each part to `on_part` as it is made. Returning false from there
  // cancels the request, with the result `kCancelled`. So does `stop`, at any
  // time.
  absl::Status GenerateStream(
      const std::vector<Prompt>& prompts, const GenerationParams& params,
      absl::FunctionRef<bool(const Generation&)> on_part,
      const std::stop_token& stop = {}) const;

  absl::StatusOr<ServerStatus> GetStatus(
      absl::Duration timeout = absl::Seconds(10)) const;

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_CLIENT_H_
