#include "coordinator/http/router.h"

#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/access.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {
namespace {

HttpResponse Refuse(const Route* route, const absl::Status& status) {
  HttpResponse response = {
      HttpStatusOf(status),
      (route != nullptr ? route->error_json : ErrorJson)(status)};
  if (response.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (response.status == 429 || response.status == 503) {
    response.headers["Retry-After"] = "1";
  }
  return response;
}

absl::StatusOr<HttpResponse> Call(const Route& route,
                                  const HttpRequest& request,
                                  std::string_view key) {
  if (request.method == route.method ||
      (request.method == "HEAD" && route.method == "GET")) {
    return route.answer(request, key);
  }
  return absl::UnimplementedError(absl::StrCat(
      request.path, " takes ", route.method, ", not ", request.method));
}

}  // namespace

Router::Router(std::vector<Route> routes, BrowserPolicy browsers,
               std::vector<std::string> api_keys, Metrics& metrics)
    : routes_(std::move(routes)),
      browsers_(std::move(browsers)),
      api_keys_(std::move(api_keys)),
      metrics_(metrics) {}

HttpResponse Router::Answer(const HttpRequest& request) {
  const Route* route = Find(request.path);
  absl::StatusOr<HttpResponse> result = Admit(request, route);
  const absl::Status status = result.status();
  HttpResponse response =
      status.ok() ? *std::move(result) : Refuse(route, status);
  if (response.stream) {
    response.stream = [this, route, stream = std::move(response.stream)](
                          HttpResponse::Write write) mutable {
      absl::Status end = stream(write);
      Record(route, end);
      return end;
    };
  } else if (!status.ok() || !BrowserPolicy::IsPreflight(request)) {
    Record(route, status);
  }
  browsers_.AddHeaders(request, response);
  return response;
}

const Route* Router::Find(std::string_view path) const {
  for (const Route& route : routes_) {
    if (route.path.size() > 1 && route.path.ends_with('/')
            ? path.starts_with(route.path)
            : path == route.path) {
      return &route;
    }
  }
  return nullptr;
}

absl::StatusOr<HttpResponse> Router::Admit(const HttpRequest& request,
                                           const Route* route) const {
  const bool is_probe = route != nullptr && route->kind == Route::Kind::kProbe;
  if (!is_probe || !absl::IsResourceExhausted(request.admission)) {
    ABSL_RETURN_IF_ERROR(request.admission);
  }
  ABSL_RETURN_IF_ERROR(browsers_.CheckOrigin(request));
  // A browser sends no key with it.
  if (BrowserPolicy::IsPreflight(request)) return HttpResponse{.status = 204};
  if (is_probe) return Call(*route, request, /*key=*/"");

  std::optional<std::string_view> key =
      FindApiKey(request.header("Authorization"), api_keys_);
  if (!key)
    key = FindApiKey("Bearer " + request.header("x-api-key"), api_keys_);
  const bool is_page = route != nullptr && route->kind == Route::Kind::kPage;
  if (is_page && !api_keys_.empty())
    return Call(*route, request, key.value_or(""));
  // Whoever has a key is no stray page, so its proxy needs no --allowed-host.
  if (api_keys_.empty() || !key) {
    ABSL_RETURN_IF_ERROR(browsers_.CheckHost(request));
  }
  if (!key) {
    return WithPayload(
        absl::UnauthenticatedError(
            "The API key is missing or wrong. Send the server's key as the "
            "header \"Authorization: Bearer KEY\" or \"x-api-key: KEY\"."),
        kCodePayload, "invalid_api_key");
  }
  if (route == nullptr) return NoRoute(request.path);
  return Call(*route, request, *key);
}

absl::Status Router::NoRoute(std::string_view path) const {
  std::vector<std::string_view> paths;
  for (const Route& route : routes_) {
    if (!route.path.ends_with('/') && route.kind != Route::Kind::kPage)
      paths.push_back(route.path);
  }
  return absl::NotFoundError(absl::StrCat("There is no route ", path,
                                          ". This server has ",
                                          absl::StrJoin(paths, ", "), "."));
}

void Router::Record(const Route* route, const absl::Status& status) {
  if (route != nullptr && route->kind == Route::Kind::kGeneration) {
    metrics_.OnRequestEnd(route->path, status.code());
  }
  if (status.ok()) return;
  refusals_.Note(route != nullptr ? route->path : "an unknown route",
                 absl::StrCat(HttpStatusOf(status)), status);
}

}  // namespace amoeba
