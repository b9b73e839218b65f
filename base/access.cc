#include "base/access.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/file.h"

namespace amoeba {
namespace {

// Half of what HTTP and gRPC allow for a header.
constexpr size_t kMaxKeyBytes = 4096;
// They reach the coordinator in one variable, which Linux holds to 128 KiB.
constexpr size_t kMaxKeyListBytes = 120'000;
constexpr int64_t kMaxFileBytes = int64_t{4} << 20;

absl::StatusOr<std::string> ReadText(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxFileBytes));
  return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
}

absl::Status CheckSpelling(std::string_view key, std::string_view name) {
  if (key.size() <= kMaxKeyBytes && key == absl::StripAsciiWhitespace(key) &&
      std::ranges::all_of(key, absl::ascii_isprint)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      name, " must be one line of at most ", kMaxKeyBytes,
      " printable ASCII characters, with no white space at either end"));
}

}  // namespace

bool IsLoopback(const std::string& host) {
  in_addr address = {};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) {
    return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  return host == "localhost" || host == "::1" || host == "[::1]";
}

std::string JoinHostPort(std::string_view host, int port) {
  const bool bare_ipv6 = absl::StrContains(host, ':') && !host.starts_with('[');
  return bare_ipv6 ? absl::StrCat("[", host, "]:", port)
                   : absl::StrCat(host, ":", port);
}

absl::StatusOr<std::vector<std::string>> ReadApiKeys(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  std::vector<std::string> keys;
  for (std::string_view line : absl::StrSplit(text, absl::ByAnyChar("\r\n"))) {
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with('#')) continue;
    ABSL_RETURN_IF_ERROR(CheckSpelling(
        line, absl::StrCat("key ", keys.size() + 1, " in ", path)));
    keys.emplace_back(line);
  }
  if (keys.empty()) return absl::InvalidArgumentError(path + " holds no key");
  return keys;
}

absl::Status CheckApiKeys(std::span<const std::string> keys,
                          const std::string& host, bool opted_out) {
  if (!keys.empty() && opted_out) {
    return absl::InvalidArgumentError(
        "--no-api-key contradicts the key that a flag or AMOEBA_API_KEY gives");
  }
  if (keys.empty() && !opted_out && !IsLoopback(host)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "--host ", host,
        " lets other machines send requests. Require a key with "
        "--api-key-file FILE or AMOEBA_API_KEY, or admit everyone with "
        "--no-api-key."));
  }
  size_t bytes = 0;
  for (const std::string& key : keys) {
    ABSL_RETURN_IF_ERROR(CheckSpelling(key, "the API key"));
    bytes += key.size() + 1;
  }
  if (bytes <= kMaxKeyListBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "the ", keys.size(), " API keys have ", bytes,
      " bytes, but the limit is ", kMaxKeyListBytes, ". Give fewer."));
}

bool HasBearerToken(std::string_view authorization, std::string_view token) {
  if (token.empty()) return false;
  constexpr std::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) return false;
  const std::string_view given = authorization.substr(kScheme.size());
  // Takes the same time wherever the first difference is.
  size_t difference = given.size() ^ token.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference |=
        static_cast<unsigned char>(given[i] ^ token[i % token.size()]);
  }
  return difference == 0;
}

std::optional<std::string_view> FindApiKey(std::string_view authorization,
                                           std::span<const std::string> keys) {
  if (keys.empty()) return "";
  if (authorization.size() > 2 * kMaxKeyBytes) return std::nullopt;
  for (const std::string& key : keys) {
    if (HasBearerToken(authorization, key)) return key;
  }
  return std::nullopt;
}

absl::StatusOr<std::string> ReadCertificates(const std::string& path) {
  if (path.empty()) return "";
  ABSL_ASSIGN_OR_RETURN(std::string text, ReadText(path));
  if (absl::StrContains(text, "-----BEGIN CERTIFICATE-----")) return text;
  return absl::InvalidArgumentError(path + " holds no certificate in PEM form");
}

absl::StatusOr<TlsIdentity> TlsIdentity::Read(std::string certificate_file,
                                              std::string key_file) {
  TlsIdentity tls = {std::move(certificate_file), std::move(key_file)};
  ABSL_ASSIGN_OR_RETURN(tls.certificates,
                        ReadCertificates(tls.certificate_file));
  ABSL_ASSIGN_OR_RETURN(tls.key, ReadText(tls.key_file));
  // For an encrypted key, OpenSSL would ask the terminal for a passphrase.
  if (!absl::StrContains(tls.key, "PRIVATE KEY-----") ||
      absl::StrContains(tls.key, "ENCRYPTED")) {
    return absl::InvalidArgumentError(
        tls.key_file +
        " holds no private key in PEM form without a passphrase");
  }
  return tls;
}

}  // namespace amoeba
