#ifndef AMOEBA_COORDINATOR_SERVING_FRONT_OPTIONS_H_
#define AMOEBA_COORDINATOR_SERVING_FRONT_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/access.h"

namespace amoeba {

// These hold for every front.
inline constexpr int kMaxRequestBytes = 4 << 20;
inline constexpr int64_t kMaxUnstreamedBytes = int64_t{32} << 20;

// Where the gRPC and HTTP fronts listen, and whom they let in.
struct FrontOptions {
  std::string host = "127.0.0.1";
  // 0 picks a free port.
  int grpc_port = 50051;
  int http_port = 8000;
  // If set, gRPC also listens there, and never with TLS.
  std::string local_address;
  // What the launcher's own workers present there.
  std::string local_secret;
  std::string model_name;
  std::string model_alias;  // If set, requests may name the model so too.
  std::vector<std::string> api_keys;  // With none, every client is admitted.
  // Without it, only this user's workers can join, and only over loopback.
  std::string worker_token;
  // The web pages that may call the server, or "*".
  std::vector<std::string> allowed_origins;
  // Names besides its own by which a server on loopback may be asked for.
  std::vector<std::string> allowed_hosts;
  // How long a client may leave its output unread.
  absl::Duration unread_timeout = absl::Seconds(60);
  std::optional<TlsIdentity> tls;
  // `/metrics` gives its load to a router, which has no key.
  bool router_metrics = false;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SERVING_FRONT_OPTIONS_H_
