#include "coordinator/api/call.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "coordinator/prompt/request_error.h"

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

absl::Status CheckModelName(const std::optional<std::string>& name,
                            const ServedModel& model) {
  if (!name || name == model.name) return absl::OkStatus();
  if (!name->empty() && name == model.alias) return absl::OkStatus();
  const absl::Status status = absl::NotFoundError(absl::StrCat(
      "This server has the model \"", model.name, "\", not \"", *name, "\"."));
  return WithPayload(WithPayload(status, kFieldPayload, "model"), kCodePayload,
                     "model_not_found");
}

std::string ReplyWriter::ErrorEvent(const absl::Status& status) {
  return Event(ErrorJson(status));
}

std::string ReplyWriter::Event(std::string_view data, std::string_view name) {
  return absl::StrCat(name.empty() ? "" : absl::StrCat("event: ", name, "\n"),
                      "data: ", data, "\n\n");
}

std::string RandomLetters(int count) {
  constexpr std::string_view kLetters =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::random_device random;
  std::string letters(count, ' ');
  for (char& letter : letters) letter = kLetters[random() % kLetters.size()];
  return letters;
}

int HttpStatusOf(const absl::Status& status) {
  return KindOf(status.code()).http_status;
}

std::string MessageOf(const absl::Status& status) {
  return ToValidUtf8(status.message().substr(0, kMaxMessageBytes));
}

std::string ErrorJson(const absl::Status& status) {
  const auto payload = [&](std::string_view key) -> OrderedJson {
    const std::optional<absl::Cord> value = status.GetPayload(key);
    if (!value) return nullptr;
    return ToValidUtf8(std::string(*value));
  };
  const OrderedJson error = {{"message", MessageOf(status)},
                             {"type", KindOf(status.code()).type},
                             {"param", payload(kFieldPayload)},
                             {"code", payload(kCodePayload)}};
  return OrderedJson{{"error", error}}.dump();
}

}  // namespace amoeba
