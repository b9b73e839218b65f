#ifndef AMOEBA_COORDINATOR_SERVING_FRONT_OPTIONS_H_
#define AMOEBA_COORDINATOR_SERVING_FRONT_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>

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
  std::string model_name;
  std::string model_alias;  // If set, requests may name the model so too.
  std::string api_key;       // Empty admits every client.
  std::string worker_token;  // Required beyond loopback.
  std::optional<TlsIdentity> tls;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SERVING_FRONT_OPTIONS_H_
