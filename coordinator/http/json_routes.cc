#include "coordinator/http/json_routes.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/sizes.h"
#include "coordinator/prompt/request_error.h"
#include "coordinator/serving/request_cost.h"

namespace amoeba {
namespace {

using Clock = std::chrono::steady_clock;
using CallReader = std::function<absl::StatusOr<GenerationCall>(RequestBody&)>;

// Far below the time after which proxies and clients give up on a silent
// stream.
constexpr std::chrono::seconds kKeepAlivePeriod(2);
// A reply of this size is covered by what its thread is counted as.
constexpr int64_t kSmallReplyBytes = 8 << 10;

// Gives `work` the size that parsing and all that follows it can take.
absl::StatusOr<std::unique_ptr<RequestBody>> ReadJson(
    const HttpRequest& request, int64_t longest_text, Allowance::Hold& work) {
  ABSL_ASSIGN_OR_RETURN(const HttpBody body, request.read_body());
  ABSL_RETURN_IF_ERROR(
      work.Resize(PreparingBytes(body.text, longest_text), kWorkPatience));
  return RequestBody::Parse(body.text);
}

absl::Status HoldReply(int64_t bytes, Allowance::Hold& hold) {
  return hold.Resize(std::max<int64_t>(bytes - kSmallReplyBytes, 0));
}

absl::StatusOr<HttpResponse> ReplyWith(std::string json, Allowance::Hold hold) {
  ABSL_RETURN_IF_ERROR(HoldReply(std::ssize(json), hold));
  return HttpResponse{.body = std::move(json), .hold = std::move(hold)};
}

template <typename T>
void Extend(std::vector<T>& all, const std::vector<T>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

void Append(const Generation& part, std::vector<Generation>& results) {
  results.resize(std::max<size_t>(results.size(), part.prompt_index + 1));
  Generation& whole = results[part.prompt_index];
  whole.prompt_index = part.prompt_index;
  whole.text += part.text;
  whole.reasoning += part.reasoning;
  Extend(whole.tool_calls, part.tool_calls);
  Extend(whole.token_ids, part.token_ids);
  Extend(whole.logprobs, part.logprobs);
  Extend(whole.prompt_logprobs, part.prompt_logprobs);
  whole.finish = part.finish;
  whole.stop_string = part.stop_string;
  whole.usage = part.usage;
}

// `echo_bytes` is how much of the prompts the writer may send back.
absl::StatusOr<HttpResponse> ReplyWhole(Job& job, ReplyWriter& writer,
                                        int64_t echo_bytes,
                                        const HttpRequest& request,
                                        Allowance& allowance) {
  const int64_t most =
      std::min(kMaxUnstreamedBytes,
               allowance.Most(Allowance::Use::kWork) / (kReplyWorkFactor + 1));
  Allowance::Hold kept(allowance, Allowance::Use::kOutput);
  std::vector<Generation> results;
  int64_t bytes = 0;
  ABSL_RETURN_IF_ERROR(
      job.Run(request.client_left, [&](const Generation& part) -> absl::Status {
        bytes += ReplyBytes(part);
        if (bytes > most) {
          return InvalidField("stream", "must be true for a reply past ",
                              FormatSize(most));
        }
        ABSL_RETURN_IF_ERROR(HoldReply(bytes, kept));
        Append(part, results);
        return absl::OkStatus();
      }));
  Allowance::Hold work(allowance, Allowance::Use::kWork);
  ABSL_RETURN_IF_ERROR(
      work.Resize(kReplyWorkFactor * bytes + 3 * echo_bytes, kWorkPatience));
  std::string json = writer.Whole(std::exchange(results, {}));
  return ReplyWith(std::move(json), std::move(kept));
}

absl::Status Stream(Job& job, ReplyWriter& writer,
                    absl::FunctionRef<bool()> client_left,
                    HttpResponse::Write write) {
  Clock::time_point last_sent = Clock::now();
  const auto send = [&](std::string_view events) {
    if (events.empty()) return absl::OkStatus();
    last_sent = Clock::now();
    if (write(events)) return absl::OkStatus();
    return client_left() ? absl::CancelledError()
                         : absl::DeadlineExceededError("Nothing was read.");
  };
  const auto keep_alive_or_leave = [&] {
    return client_left() || (Clock::now() - last_sent >= kKeepAlivePeriod &&
                             !send(writer.KeepAlive()).ok());
  };
  ABSL_RETURN_IF_ERROR(send(writer.FirstEvents()));
  absl::Status status = job.Run(
      keep_alive_or_leave,
      [&](const Generation& part) { return send(writer.Events(part)); });
  if (status.ok()) return send(writer.LastEvents());
  send(writer.ErrorEvent(status)).IgnoreError();
  return status;
}

absl::StatusOr<HttpResponse> Generate(const HttpRequest& request,
                                      std::string_view key, Engine& engine,
                                      const CallReader& read) {
  Allowance::Hold work(engine.allowance(), Allowance::Use::kWork);
  auto body =
      ReadJson(request, LongestPromptText(engine.max_seq_length()), work);
  // What makes a body too large is nearly always its prompt.
  if (absl::IsOutOfRange(body.status()) ||
      (absl::IsInvalidArgument(body.status()) &&
       body.status().GetPayload(kCodePayload))) {
    return AsOverflow(engine.max_seq_length(), body.status());
  }
  ABSL_RETURN_IF_ERROR(body.status());
  ABSL_ASSIGN_OR_RETURN(GenerationCall call, read(**body));
  body->reset();
  call.params.api_key = key;
  const int64_t echo_bytes = call.params.choices * EchoBytes(call.prompts);
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<Job> job,
      engine.Submit(std::exchange(call.prompts, {}), std::move(call.params)));
  work.Release();
  std::map<std::string, std::string> headers;
  if (job->seed()) headers["Amoeba-Seed"] = absl::StrCat(*job->seed());
  if (!call.stream) {
    ABSL_ASSIGN_OR_RETURN(HttpResponse whole,
                          ReplyWhole(*job, *call.writer, echo_bytes, request,
                                     engine.allowance()));
    whole.headers.merge(headers);
    return whole;
  }
  headers["Cache-Control"] = "no-cache";
  headers["X-Accel-Buffering"] = "no";  // Or nginx holds the events back.
  return HttpResponse{
      .content_type = "text/event-stream",
      .headers = std::move(headers),
      .stream = [client_left = request.client_left, job = std::move(job),
                 writer = std::move(call.writer)](HttpResponse::Write write) {
        return Stream(*job, *writer, client_left, write);
      }};
}

}  // namespace

Route GenerationRoute(std::string_view path, Engine& engine, CallReader read) {
  return {"POST", path, Route::Kind::kGeneration,
          [&engine, read = std::move(read)](const HttpRequest& request,
                                            std::string_view key) {
            return Generate(request, key, engine, read);
          }};
}

Route TextRoute(
    std::string_view path, Engine& engine,
    std::function<absl::StatusOr<std::string>(RequestBody&)> answer) {
  return {
      "POST", path, Route::Kind::kPlain,
      [&engine, answer = std::move(answer)](
          const HttpRequest& request,
          std::string_view /*key*/) -> absl::StatusOr<HttpResponse> {
        Allowance::Hold work(engine.allowance(), Allowance::Use::kWork);
        ABSL_ASSIGN_OR_RETURN(
            const auto body,
            ReadJson(request, LongestFreeText(engine.max_seq_length()), work));
        ABSL_ASSIGN_OR_RETURN(std::string json, answer(*body));
        return ReplyWith(std::move(json),
                         {engine.allowance(), Allowance::Use::kOutput});
      }};
}

}  // namespace amoeba
