#include "coordinator/http/http_front.h"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "coordinator/anthropic/message_writer.h"
#include "coordinator/anthropic/messages.h"
#include "coordinator/http/json_routes.h"
#include "coordinator/http/page_routes.h"
#include "coordinator/http/router.h"
#include "coordinator/openai/openai.h"
#include "coordinator/openai/routes.h"

namespace amoeba {
namespace {

using Kind = Route::Kind;

using Model = std::shared_ptr<const ServedModel>;

template <typename Read>
auto With(const Model& model, Read read) {
  return [model, read](RequestBody& body) { return read(body, *model); };
}

// With Amoeba's own, which share the API's fields and errors.
std::vector<Route> OpenAiRoutes(Engine& engine, const Model& model) {
  static constexpr std::string_view kOneModel = "/v1/models/";
  return {
      GenerationRoute("/v1/completions", engine, With(model, ReadCompletion)),
      GenerationRoute("/v1/chat/completions", engine,
                      With(model, ReadChatCompletion)),
      GenerationRoute("/v1/responses", engine, With(model, ReadResponse)),
      {"GET", "/v1/models", Kind::kPlain,
       [model](const HttpRequest&, std::string_view) {
         return HttpResponse{.body = ModelListJson(*model)};
       }},
      {"GET", kOneModel, Kind::kPlain,
       [model](const HttpRequest& request,
               std::string_view) -> absl::StatusOr<HttpResponse> {
         ABSL_RETURN_IF_ERROR(
             CheckModelName(request.path.substr(kOneModel.size()), *model));
         return HttpResponse{.body = ModelJson(*model)};
       }},
      GenerationRoute("/generate", engine, With(model, ReadGenerate)),
      TextRoute("/tokenize", engine, With(model, AnswerTokenize)),
      TextRoute("/detokenize", engine, With(model, AnswerDetokenize)),
      {"GET", "/tokenizer_info", Kind::kPlain,
       [model](const HttpRequest&, std::string_view) {
         return HttpResponse{.body = TokenizerJson(*model)};
       }},
  };
}

std::vector<Route> AnthropicRoutes(Engine& engine, const Model& model) {
  std::vector<Route> routes = {
      GenerationRoute("/v1/messages", engine, With(model, ReadMessages)),
      TextRoute("/v1/messages/count_tokens", engine,
                With(model, AnswerCountTokens))};
  for (Route& route : routes) route.error_json = AnthropicErrorJson;
  return routes;
}

std::vector<Route> OperationsRoutes(Engine& engine, const FrontOptions& options,
                                    const std::atomic<int>& grpc_port) {
  return {
      // Being alive must not wait for the engine's lock.
      {"GET", "/health", Kind::kProbe,
       [](const HttpRequest&, std::string_view) {
         return HttpResponse{.body = R"({"status":"alive"})"};
       }},
      {"GET", "/ready", Kind::kProbe,
       [&engine](const HttpRequest&, std::string_view) {
         const ServerState state = engine.status().state;
         return HttpResponse{
             .status = state == ServerState::kReady ? 200 : 503,
             .body = absl::StrCat(R"({"status":")", StateName(state), R"("})")};
       }},
      {"GET", "/grpc", Kind::kPlain,
       [&grpc_port](const HttpRequest&,
                    std::string_view) -> absl::StatusOr<HttpResponse> {
         if (grpc_port == 0)
           return absl::UnavailableError("The server is starting");
         return HttpResponse{
             .body = absl::StrCat(R"({"port":)", grpc_port.load(), "}")};
       }},
      {"GET", "/metrics", options.router_metrics ? Kind::kPage : Kind::kPlain,
       [&engine, for_router = options.router_metrics,
        has_keys = !options.api_keys.empty()](const HttpRequest&,
                                              std::string_view key) {
         const ServerStatus status = engine.status();
         std::string text = for_router ? RouterMetrics(status) : "";
         if (!has_keys || !key.empty())
           text += engine.metrics().Render(status, engine.open_requests());
         return HttpResponse{
             .body = std::move(text),
             .content_type = "text/plain; version=0.0.4; charset=utf-8"};
       }},
  };
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> StartHttpFront(
    Engine& engine, const FrontOptions& options,
    const std::atomic<int>& grpc_port) {
  const auto model = std::make_shared<const ServedModel>(
      ServedModel{.engine = engine,
                  .name = ToValidUtf8(options.model_name),
                  .alias = ToValidUtf8(options.model_alias),
                  .created = absl::ToUnixSeconds(absl::Now())});
  std::vector<Route> routes;
  for (const std::vector<Route>& api :
       {OpenAiRoutes(engine, model), AnthropicRoutes(engine, model),
        OperationsRoutes(engine, options, grpc_port),
        PageRoutes(engine, model->name)}) {
    routes.insert(routes.end(), api.begin(), api.end());
  }
  ABSL_ASSIGN_OR_RETURN(BrowserPolicy browsers, BrowserPolicy::Create(options));
  const auto router =
      std::make_shared<Router>(std::move(routes), std::move(browsers),
                               options.api_keys, engine.metrics());
  return HttpServer::Start(
      options, engine.allowance(),
      [router](const HttpRequest& request) { return router->Answer(request); });
}

}  // namespace amoeba
