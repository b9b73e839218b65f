#include "coordinator/grpc/call.h"

#include "absl/strings/str_cat.h"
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
  if (token.empty()) return true;
  const std::string expected = absl::StrCat("Bearer ", token);
  const std::string given = Metadata(context, "authorization");
  // Takes the same time wherever the first difference is.
  size_t difference = given.size() ^ expected.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference |=
        static_cast<unsigned char>(given[i] ^ expected[i % expected.size()]);
  }
  return difference == 0;
}

}  // namespace amoeba
