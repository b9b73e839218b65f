#include "coordinator/http/http_front.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "coordinator/http/error_response.h"
#include "coordinator/openai/openai.h"
#include "coordinator/openai/routes.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {
namespace {

constexpr std::string_view kModelPrefix = "/v1/models/";
// About what a log-probability takes in a reply.
constexpr int64_t kBytesPerScore = 128;

using CallReader = absl::StatusOr<GenerationCall> (*)(RequestBody&,
                                                      const ServedModel&);

// Null for a path that generates nothing.
CallReader ReaderFor(std::string_view path) {
  if (path == "/v1/completions") return ReadCompletion;
  if (path == "/v1/chat/completions") return ReadChatCompletion;
  return path == "/generate" ? ReadGenerate : nullptr;
}

absl::Status CheckMethod(const HttpRequest& request, std::string_view method) {
  if (request.method == method ||
      (request.method == "HEAD" && method == "GET")) {
    return absl::OkStatus();
  }
  return absl::UnimplementedError(
      absl::StrCat(request.path, " takes ", method, ", not ", request.method));
}

absl::StatusOr<std::unique_ptr<RequestBody>> ReadBody(
    const HttpRequest& request) {
  ABSL_RETURN_IF_ERROR(CheckMethod(request, "POST"));
  ABSL_ASSIGN_OR_RETURN(const std::string text, request.read_body());
  return RequestBody::Parse(text);
}

template <typename T>
void Extend(std::vector<T>& all, const std::vector<T>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

int64_t ReplyBytes(const Generation& part) {
  int64_t bytes = std::ssize(part.text) + 8 * std::ssize(part.token_ids);
  for (const auto* tokens : {&part.logprobs, &part.prompt_logprobs}) {
    for (const ScoredToken& token : *tokens) {
      bytes += kBytesPerScore * (1 + std::ssize(token.alternatives));
    }
  }
  return bytes;
}

// Joins the parts of each result.
absl::StatusOr<std::vector<Generation>> Collect(
    Job& job, absl::FunctionRef<bool()> client_left) {
  std::vector<Generation> results;
  int64_t bytes = 0;
  ABSL_RETURN_IF_ERROR(job.Run(client_left, [&](const Generation& part) {
    bytes += ReplyBytes(part);
    if (bytes > kMaxUnstreamedBytes) {
      return InvalidField("stream", "must be true for a reply past ",
                          kMaxUnstreamedBytes >> 20, " MiB");
    }
    results.resize(std::max<size_t>(results.size(), part.prompt_index + 1));
    Generation& whole = results[part.prompt_index];
    whole.prompt_index = part.prompt_index;
    whole.text += part.text;
    Extend(whole.token_ids, part.token_ids);
    Extend(whole.logprobs, part.logprobs);
    Extend(whole.prompt_logprobs, part.prompt_logprobs);
    whole.finish = part.finish;
    whole.usage = part.usage;
    return absl::OkStatus();
  }));
  return results;
}

// Sends server-sent events. An error comes in place of the final "[DONE]".
absl::Status Stream(Job& job, ReplyWriter& writer,
                    absl::FunctionRef<bool()> client_left,
                    HttpResponse::Write write) {
  const auto send = [&](std::string_view data) {
    return write(absl::StrCat("data: ", data, "\n\n")) ? absl::OkStatus()
                                                       : absl::CancelledError();
  };
  absl::Status status = job.Run(client_left, [&](const Generation& part) {
    return send(writer.Event(part));
  });
  if (!status.ok()) {
    send(ErrorResponse(status).body).IgnoreError();
    return status;
  }
  if (const auto last = writer.LastEvent()) {
    ABSL_RETURN_IF_ERROR(send(*last));
  }
  return send("[DONE]");
}

// Thread-safe.
class Router {
 public:
  Router(Engine& engine, const FrontOptions& options)
      : engine_(engine),
        api_key_(options.api_key),
        model_{.engine = engine,
               .name = ToValidUtf8(options.model_name),
               .alias = ToValidUtf8(options.model_alias),
               .created = absl::ToUnixSeconds(absl::Now()),
               .dialects = ChatDialects::Of(engine.builder().chat_format())} {}

  HttpResponse operator()(const HttpRequest& request) const {
    absl::StatusOr<HttpResponse> response = Route(request);
    // A stream is counted when it ends.
    if (ReaderFor(request.path) && !(response.ok() && response->stream)) {
      engine_.metrics().OnRequestEnd(request.path, response.status().code());
    }
    if (!response.ok()) return ErrorResponse(response.status());
    return *std::move(response);
  }

 private:
  absl::StatusOr<HttpResponse> Route(const HttpRequest& request) const {
    const std::string& path = request.path;
    if (path == "/health" || path == "/ready") return Probe(request);
    if (!HasBearerToken(request.authorization, api_key_)) {
      return WithPayload(
          absl::UnauthenticatedError(
              "The API key is missing or wrong. Send the server's key as the "
              "header \"Authorization: Bearer KEY\"."),
          kCodePayload, "invalid_api_key");
    }
    if (const CallReader read = ReaderFor(path)) return Generate(request, read);
    if (path == "/tokenize") {
      ABSL_ASSIGN_OR_RETURN(const auto body, ReadBody(request));
      ABSL_ASSIGN_OR_RETURN(std::string reply, AnswerTokenize(*body, model_));
      return HttpResponse{.body = std::move(reply)};
    }
    ABSL_ASSIGN_OR_RETURN(HttpResponse response, LookUp(path));
    ABSL_RETURN_IF_ERROR(CheckMethod(request, "GET"));
    return response;
  }

  absl::StatusOr<HttpResponse> Probe(const HttpRequest& request) const {
    ABSL_RETURN_IF_ERROR(CheckMethod(request, "GET"));
    // Being alive must not wait for the engine's lock.
    if (request.path == "/health") {
      return HttpResponse{.body = R"({"status":"alive"})"};
    }
    const ServerState state = engine_.status().state;
    return HttpResponse{
        .status = state == ServerState::kReady ? 200 : 503,
        .body = absl::StrCat(R"({"status":")", StateName(state), R"("})")};
  }

  absl::StatusOr<HttpResponse> LookUp(const std::string& path) const {
    if (path == "/metrics") {
      return HttpResponse{
          .body = engine_.metrics().Render(engine_.status(),
                                           engine_.open_requests()),
          .content_type = "text/plain; version=0.0.4; charset=utf-8"};
    }
    if (path == "/v1/models") {
      return HttpResponse{.body = ModelListJson(model_)};
    }
    if (path.starts_with(kModelPrefix)) {
      ABSL_RETURN_IF_ERROR(
          CheckModelName(path.substr(kModelPrefix.size()), model_));
      return HttpResponse{.body = ModelJson(model_)};
    }
    return absl::NotFoundError(absl::StrCat(
        "There is no route ", path,
        ". This server has /v1/completions, /v1/chat/completions, /v1/models, "
        "/generate, /tokenize, /health, /ready and /metrics."));
  }

  absl::StatusOr<HttpResponse> Generate(const HttpRequest& request,
                                        CallReader read) const {
    ABSL_ASSIGN_OR_RETURN(auto body, ReadBody(request));
    ABSL_ASSIGN_OR_RETURN(GenerationCall call, read(*body, model_));
    body.reset();  // It would otherwise stay for as long as the request queues.
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Job> job,
                          engine_.Submit(std::exchange(call.prompts, {}),
                                         std::move(call.params)));
    if (!call.stream) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<Generation> results,
                            Collect(*job, request.client_left));
      return HttpResponse{.body = call.writer->Whole(results)};
    }
    return HttpResponse{
        .content_type = "text/event-stream",
        .headers = {{"Cache-Control", "no-cache"}},
        .stream = [&metrics = engine_.metrics(), route = request.path,
                   client_left = request.client_left, job = std::move(job),
                   writer = std::move(call.writer)](HttpResponse::Write write) {
          metrics.OnRequestEnd(
              route, Stream(*job, *writer, client_left, write).code());
        }};
  }

  Engine& engine_;
  const std::string api_key_;
  const ServedModel model_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> StartHttpFront(
    Engine& engine, const FrontOptions& options) {
  return HttpServer::Start(options, Router(engine, options));
}

}  // namespace amoeba
