#include "coordinator/grpc/call.h"

#include <optional>

#include "base/access.h"
#include "coordinator/prompt/request_error.h"
#include "coordinator/text/tokenizer.h"
#include "grpc/grpc.h"

namespace amoeba {
namespace {

// gRPC's own code for a message that is too large.
absl::StatusCode CodeOf(const absl::Status& status) {
  return absl::IsOutOfRange(status) ? absl::StatusCode::kResourceExhausted
                                    : status.code();
}

}  // namespace

grpc::Status ToGrpcStatus(const absl::Status& status) {
  constexpr size_t kMaxMessageBytes = 2000;
  return {static_cast<grpc::StatusCode>(CodeOf(status)),
          ToValidUtf8(status.message().substr(0, kMaxMessageBytes))};
}

std::string GrpcCodeName(const absl::Status& status) {
  return absl::StatusCodeToString(CodeOf(status));
}

void EndCall(grpc::ServerContextBase& context, const absl::Status& status) {
  grpc_call_cancel_with_status(context.c_call(),
                               static_cast<grpc_status_code>(CodeOf(status)),
                               std::string(status.message()).c_str(), nullptr);
}

std::string Metadata(const grpc::ServerContextBase& context, const char* key) {
  const auto it = context.client_metadata().find(key);
  if (it == context.client_metadata().end()) return "";
  return {it->second.data(), it->second.size()};
}

absl::StatusOr<std::string_view> CheckClientKey(
    const grpc::ServerContextBase& context,
    std::span<const std::string> api_keys) {
  const std::optional<std::string_view> key =
      FindApiKey(Metadata(context, "authorization"), api_keys);
  if (key) return *key;
  return WithPayload(
      absl::UnauthenticatedError(
          "The API key is missing or wrong. Send the server's key as the "
          "metadata \"authorization: Bearer KEY\"."),
      kCodePayload, "invalid_api_key");
}

}  // namespace amoeba
