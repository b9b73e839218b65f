#include "coordinator/http/error_response.h"

#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"
#include "coordinator/prompt/request_error.h"
#include "coordinator/text/tokenizer.h"

namespace amoeba {
namespace {

constexpr size_t kMaxMessageBytes = 2000;

struct ErrorKind {
  int http_status;
  const char* type;
};

ErrorKind KindOf(absl::StatusCode code) {
  constexpr const char* kInvalid = "invalid_request_error";
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kCancelled:
      return {400, kInvalid};
    case absl::StatusCode::kUnauthenticated:
      return {401, kInvalid};
    case absl::StatusCode::kPermissionDenied:
      return {403, kInvalid};
    case absl::StatusCode::kNotFound:
      return {404, kInvalid};
    case absl::StatusCode::kUnimplemented:
      return {405, kInvalid};
    case absl::StatusCode::kDeadlineExceeded:
      return {408, kInvalid};
    case absl::StatusCode::kOutOfRange:
      return {413, kInvalid};
    case absl::StatusCode::kResourceExhausted:
      return {429, "rate_limit_error"};
    case absl::StatusCode::kUnavailable:
      return {503, "server_error"};
    default:
      return {500, "server_error"};
  }
}

}  // namespace

HttpResponse ErrorResponse(const absl::Status& status) {
  const ErrorKind kind = KindOf(status.code());
  const auto payload = [&](std::string_view key) -> OrderedJson {
    const std::optional<absl::Cord> value = status.GetPayload(key);
    if (!value) return nullptr;
    return ToValidUtf8(std::string(*value));
  };
  const OrderedJson error = {
      {"message", ToValidUtf8(status.message().substr(0, kMaxMessageBytes))},
      {"type", kind.type},
      {"param", payload(kFieldPayload)},
      {"code", payload(kCodePayload)}};
  HttpResponse response = {kind.http_status,
                           OrderedJson{{"error", error}}.dump()};
  if (response.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (response.status == 429 || response.status == 503) {
    response.headers["Retry-After"] = "1";
  }
  return response;
}

}  // namespace amoeba
