#include "coordinator/grpc/call.h"

#include "base/access.h"
#include "coordinator/text/tokenizer.h"

namespace amoeba {

grpc::Status ToGrpcStatus(const absl::Status& status) {
  constexpr size_t kMaxMessageBytes = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          ToValidUtf8(status.message().substr(0, kMaxMessageBytes))};
}

std::string Metadata(const grpc::ServerContextBase& context, const char* key) {
  const auto it = context.client_metadata().find(key);
  if (it == context.client_metadata().end()) return "";
  return {it->second.data(), it->second.size()};
}

bool IsAuthorized(const grpc::ServerContextBase& context,
                  std::string_view token) {
  return HasBearerToken(Metadata(context, "authorization"), token);
}

absl::Status CheckClientKey(const grpc::ServerContextBase& context,
                            std::string_view api_key) {
  if (IsAuthorized(context, api_key)) return absl::OkStatus();
  return absl::UnauthenticatedError(
      "The API key is missing or wrong. Send the server's key as the "
      "metadata \"authorization: Bearer KEY\".");
}

}  // namespace amoeba
