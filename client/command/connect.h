#ifndef AMOEBA_CLIENT_COMMAND_CONNECT_H_
#define AMOEBA_CLIENT_COMMAND_CONNECT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/client.h"

namespace amoeba::client {

// A client of the server at either of the addresses that `serve` prints:
// HOST:PORT for gRPC, or the URL. `tls_ca` is a file of the certificates to
// trust, or empty.
absl::StatusOr<std::unique_ptr<Client>> Connect(const std::string& address,
                                                const std::string& api_key,
                                                const std::string& tls_ca);

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_CONNECT_H_
