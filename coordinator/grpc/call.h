#ifndef AMOEBA_COORDINATOR_GRPC_CALL_H_
#define AMOEBA_COORDINATOR_GRPC_CALL_H_

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "grpcpp/server_context.h"

namespace amoeba {

// Cuts the message to what a client's metadata limit lets through.
grpc::Status ToGrpcStatus(const absl::Status& status);
// The name of the code that it gives, such as "INVALID_ARGUMENT".
std::string GrpcCodeName(const absl::Status& status);

// Fails the call from any thread, and with it a read or write that is waiting.
void EndCall(grpc::ServerContextBase& context, const absl::Status& status);

// Empty if the call does not have `key`.
std::string Metadata(const grpc::ServerContextBase& context, const char* key);

// Which of `api_keys` the call has as its bearer token, or "" if there are
// none.
absl::StatusOr<std::string_view> CheckClientKey(
    const grpc::ServerContextBase& context,
    std::span<const std::string> api_keys);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GRPC_CALL_H_
