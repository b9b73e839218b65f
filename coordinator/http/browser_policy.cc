#include "coordinator/http/browser_policy.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/access.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {
namespace {

constexpr std::string_view kAny = "*";
constexpr std::string_view kAfterScheme = "://";

bool Lists(const std::vector<std::string>& list, std::string_view item) {
  return std::ranges::any_of(list, [&](const std::string& entry) {
    return entry == item || entry == kAny;
  });
}

// Of "Example.com:8000" or "[::1]:8000", the part before the port.
std::string NameOf(std::string_view host) {
  const size_t colon = host.rfind(':');
  if (colon != std::string_view::npos &&
      std::ranges::all_of(host.substr(colon + 1), absl::ascii_isdigit)) {
    host = host.substr(0, colon);
  }
  return absl::AsciiStrToLower(absl::StripSuffix(host, "."));
}

// No one else's DNS server decides where these lead.
bool IsThisMachine(const std::string& name) {
  return IsLoopback(name) || name.ends_with(".localhost");
}

bool IsAddress(std::string_view name) {
  return name.starts_with('[') ||
         name.find_first_not_of("0123456789.") == name.npos;
}

bool IsHost(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-._:[]", c);
  });
}

// As a browser spells it, from what its address bar shows.
absl::StatusOr<std::string> ReadOrigin(std::string_view given) {
  std::string origin = absl::AsciiStrToLower(absl::StripSuffix(given, "/"));
  if (origin == kAny) return origin;
  const size_t end = origin.find(kAfterScheme);
  if (end == std::string::npos ||
      !IsHost(origin.substr(end + kAfterScheme.size()))) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--allowed-origin \"", given,
        "\" is not an origin. Give a scheme, a host and any port, as in "
        "http://localhost:3000, or * for every page."));
  }
  const std::string_view scheme = std::string_view(origin).substr(0, end);
  if (scheme == "http") return std::string(absl::StripSuffix(origin, ":80"));
  if (scheme == "https") return std::string(absl::StripSuffix(origin, ":443"));
  return origin;
}

}  // namespace

absl::StatusOr<BrowserPolicy> BrowserPolicy::Create(
    const FrontOptions& options) {
  BrowserPolicy policy;
  for (const std::string& given : options.allowed_origins) {
    absl::StatusOr<std::string> origin = ReadOrigin(given);
    if (!origin.ok()) return origin.status();
    policy.origins_.push_back(*std::move(origin));
  }
  for (const std::string& host : options.allowed_hosts) {
    if (host != kAny && !IsHost(host)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--allowed-host \"", host,
          "\" is not a host. Give a name such as llm.example.com, or *."));
    }
    policy.hosts_.push_back(NameOf(host));
  }
  // Beyond loopback, a server cannot know its names. With TLS, browsers check
  // the name against the certificate.
  policy.checks_host_ = IsLoopback(options.host) && !options.tls;
  policy.has_keys_ = !options.api_keys.empty();
  return policy;
}

bool BrowserPolicy::Allows(std::string_view origin) const {
  return Lists(origins_, absl::AsciiStrToLower(origin));
}

absl::Status BrowserPolicy::CheckOrigin(const HttpRequest& request) const {
  const std::string origin = request.header("Origin");
  if (origin.empty() || Allows(origin)) return absl::OkStatus();
  // The page is at the very address that it calls. A name could have been
  // pointed here by a stranger, who would still lack any key.
  const std::string host = request.header("Host");
  const std::string name = NameOf(host);
  if ((origin == "http://" + host || origin == "https://" + host) &&
      (has_keys_ || IsThisMachine(name) || IsAddress(name) ||
       std::ranges::count(hosts_, name) > 0)) {
    return absl::OkStatus();
  }
  return WithPayload(
      absl::PermissionDeniedError(
          absl::StrCat("Pages from ", origin,
                       " may not use this server. To allow them, start it with "
                       "--allowed-origin and that origin.")),
      kCodePayload, "origin_not_allowed");
}

absl::Status BrowserPolicy::CheckHost(const HttpRequest& request) const {
  const std::string name = NameOf(request.header("Host"));
  if (!checks_host_ || name.empty() || IsThisMachine(name) ||
      Lists(hosts_, name)) {
    return absl::OkStatus();
  }
  return WithPayload(
      absl::PermissionDeniedError(absl::StrCat(
          "This server listens on loopback, and does not answer to the host ",
          name,
          ". If a proxy sends that name, start the server with --allowed-host "
          "and the name.")),
      kCodePayload, "host_not_allowed");
}

bool BrowserPolicy::IsPreflight(const HttpRequest& request) {
  return request.method == "OPTIONS" && !request.header("Origin").empty();
}

void BrowserPolicy::AddHeaders(const HttpRequest& request,
                               HttpResponse& response) const {
  if (origins_.empty()) return;
  response.headers["Vary"] = "Origin";
  const std::string origin = request.header("Origin");
  if (origin.empty() || !Allows(origin)) return;
  response.headers["Access-Control-Allow-Origin"] = origin;
  response.headers["Access-Control-Expose-Headers"] = "Retry-After";
  if (!IsPreflight(request)) return;
  response.headers["Access-Control-Allow-Methods"] = "GET, POST";
  response.headers["Access-Control-Max-Age"] = "600";
  // Clients add headers of their own, and * would not cover Authorization.
  const std::string asked = request.header("Access-Control-Request-Headers");
  response.headers["Access-Control-Allow-Headers"] =
      asked.empty() ? "Authorization, Content-Type" : asked;
  if (!request.header("Access-Control-Request-Private-Network").empty()) {
    response.headers["Access-Control-Allow-Private-Network"] = "true";
  }
}

}  // namespace amoeba
