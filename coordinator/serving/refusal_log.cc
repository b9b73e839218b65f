#include "coordinator/serving/refusal_log.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "coordinator/prompt/request_error.h"
#include "glog/logging.h"

namespace amoeba {
namespace {

constexpr int kLinesPerPeriod = 10;
constexpr std::chrono::seconds kPeriod(10);

// The name of a field that is at fault may be one that the client made up, so
// only these are shown.
constexpr auto kShownFields =
    std::to_array<std::string_view>({"chat_template_kwargs",
                                     "generation_params",
                                     "logit_bias",
                                     "logprobs",
                                     "max_completion_tokens",
                                     "max_new_tokens",
                                     "max_tokens",
                                     "messages",
                                     "model",
                                     "n",
                                     "prompt",
                                     "prompts",
                                     "response_format",
                                     "seed",
                                     "stop",
                                     "stream",
                                     "temperature",
                                     "tool_choice",
                                     "tools",
                                     "top_k",
                                     "top_p"});

std::string Cause(const absl::Status& status) {
  if (const auto code = status.GetPayload(kCodePayload)) {
    return std::string(*code);
  }
  if (const auto payload = status.GetPayload(kFieldPayload)) {
    std::string field(*payload);
    field = field.substr(0, field.find_first_of(".["));
    return std::ranges::count(kShownFields, field) > 0 ? "bad field " + field
                                                       : "bad field";
  }
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
      return "malformed request";
    case absl::StatusCode::kFailedPrecondition:
      return "not possible with this model";
    case absl::StatusCode::kNotFound:
      return "not found";
    case absl::StatusCode::kUnimplemented:
      return "wrong method";
    case absl::StatusCode::kOutOfRange:
      return "too large";
    case absl::StatusCode::kDeadlineExceeded:
      return "client too slow";
    case absl::StatusCode::kResourceExhausted:
      return "queue full";
    case absl::StatusCode::kUnavailable:
      return "server not ready";
    default:
      return "generation failed";
  }
}

}  // namespace

void RefusalLog::Note(std::string_view route, std::string_view outcome,
                      const absl::Status& status) {
  if (status.ok() || absl::IsCancelled(status)) return;
  std::string line = absl::StrCat("Refused a request to ", route, " with ",
                                  outcome, ": ", Cause(status));
  {
    const absl::MutexLock lock(mutex_);
    Repeats& repeats = lines_[line];
    const auto now = std::chrono::steady_clock::now();
    if (now - repeats.since >= kPeriod) {
      repeats.since = now;
      repeats.logged = 0;
    }
    if (repeats.logged == kLinesPerPeriod) {
      ++repeats.left_out;
      return;
    }
    ++repeats.logged;
    if (const int64_t count = std::exchange(repeats.left_out, 0)) {
      absl::StrAppend(&line, " (and ", count, " more before it)");
    }
  }
  LOG(WARNING) << line;
}

}  // namespace amoeba
