#include "client/command/connect.h"

#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/access.h"
#include "base/json.h"
#include "client/command/bench/http_client.h"

namespace amoeba::client {
namespace {

// Asks the HTTP front, whatever path `url` has.
absl::StatusOr<std::string> GrpcAddress(std::string_view url,
                                        const std::string& api_key,
                                        const std::string& tls_ca) {
  const size_t host_start = url.find("//") + 2;
  const std::string_view origin = url.substr(0, url.find('/', host_start));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<bench::HttpClient> http,
                        bench::HttpClient::Create(origin, api_key, tls_ca));
  ABSL_ASSIGN_OR_RETURN(const std::string body, http->Get("/grpc"));
  const Json reply = Json::parse(body, nullptr, /*allow_exceptions=*/false);
  if (!reply.contains("port") || !reply["port"].is_number_unsigned()) {
    return absl::FailedPreconditionError(
        absl::StrCat(origin, " is not an Amoeba server"));
  }
  std::string_view host = origin.substr(host_start);
  if (!host.ends_with(']')) host = host.substr(0, host.rfind(':'));
  return absl::StrCat(host, ":", reply["port"].dump());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> Connect(const std::string& address,
                                                const std::string& api_key,
                                                const std::string& tls_ca) {
  ABSL_ASSIGN_OR_RETURN(const std::string certificates,
                        ReadCertificates(tls_ca));
  const bool is_secure = absl::StartsWith(address, "https://");
  // Without them gRPC would carry the key in the clear.
  if (is_secure && certificates.empty()) {
    return absl::InvalidArgumentError("an https:// address needs --tls-ca");
  }
  std::string target = address;
  if (is_secure || absl::StartsWith(address, "http://")) {
    ABSL_ASSIGN_OR_RETURN(target, GrpcAddress(address, api_key, tls_ca));
  }
  return std::make_unique<Client>(target, api_key, certificates);
}

}  // namespace amoeba::client
