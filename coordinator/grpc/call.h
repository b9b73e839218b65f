#ifndef AMOEBA_COORDINATOR_GRPC_CALL_H_
#define AMOEBA_COORDINATOR_GRPC_CALL_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "grpcpp/server_context.h"

namespace amoeba {

// Cuts the message to what a client's metadata limit lets through.
grpc::Status ToGrpcStatus(const absl::Status& status);

// Empty if the call does not have `key`.
std::string Metadata(const grpc::ServerContextBase& context, const char* key);

// Whether the call has `token` as its bearer token. An empty one admits all.
bool IsAuthorized(const grpc::ServerContextBase& context,
                  std::string_view token);
// The same for a client, with the message that it gets.
absl::Status CheckClientKey(const grpc::ServerContextBase& context,
                            std::string_view api_key);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GRPC_CALL_H_
