#include "client/command/bench/workload.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "base/json.h"

namespace amoeba::client::bench {
namespace {

constexpr int64_t kMaxSyntheticTokens = int64_t{1} << 26;
// Every vocabulary has these ids, and few have special tokens among them.
constexpr int32_t kFirstSyntheticId = 32;
constexpr int32_t kSyntheticIds = 224;

absl::StatusOr<Request> ReadEntry(const Json& entry, const Options& options) {
  if (!entry.contains("prompt") || !entry["prompt"].is_string() ||
      entry["prompt"].get_ref<const std::string&>().empty()) {
    return absl::InvalidArgumentError(
        "an entry must be an object whose \"prompt\" is text, and not empty");
  }
  Request request = {entry["prompt"].get<std::string>(), options.max_new_tokens,
                     options.ignore_eos};
  if (options.chat) {
    request.prompt = Chat{{{"user", entry["prompt"].get<std::string>()}}};
  }
  if (const Json limit = entry.value("max_new_tokens", Json());
      !limit.is_null()) {
    // Tools for tables write 64.0 in a column that has gaps.
    const double count = limit.is_number() ? limit.get<double>() : 0;
    if (count < 1 || count > std::numeric_limits<int>::max() ||
        count != std::floor(count)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "\"max_new_tokens\" is ", limit.dump(-1, ' ', true).substr(0, 40),
          ", but must be a whole number above 0"));
    }
    request.max_new_tokens = static_cast<int>(count);
  }
  return request;
}

absl::Status AtLine(const std::string& path, int64_t line,
                    const absl::Status& status) {
  return absl::InvalidArgumentError(
      absl::StrCat(path, ", line ", line, ": ", status.message()));
}

// `list` is valid JSON, and its entries before `index` are objects.
int64_t LineOfEntry(std::string_view list, size_t index) {
  constexpr auto kAll = std::numeric_limits<std::streamsize>::max();
  std::istringstream stream{std::string(list)};
  stream.ignore(kAll, '[');
  for (Json skipped; index > 0; --index) (stream >> skipped).ignore(kAll, ',');
  const std::streamoff start = (stream >> std::ws).tellg();
  return 1 + std::ranges::count(list.substr(0, start), '\n');
}

absl::StatusOr<std::vector<Request>> ReadList(std::string_view text,
                                              const Options& options) {
  const std::string& path = *options.prompts_json;
  ABSL_ASSIGN_OR_RETURN(const Json list, ParseJson(text, path));
  std::vector<Request> requests;
  for (const Json& entry : list) {
    absl::StatusOr<Request> request = ReadEntry(entry, options);
    if (!request.ok()) {
      return AtLine(path, LineOfEntry(text, requests.size()), request.status());
    }
    requests.push_back(*std::move(request));
  }
  return requests;
}

absl::StatusOr<std::vector<Request>> ReadLines(std::string_view text,
                                               const Options& options) {
  const std::string& path = *options.prompts_json;
  std::vector<Request> requests;
  int64_t number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    const absl::StatusOr<Json> entry = ParseJson(line, path);
    if (!entry.ok()) {
      // Again in its place, so that the error has the right line.
      return ParseJson(std::string(number - 1, '\n').append(line), path)
          .status();
    }
    absl::StatusOr<Request> request = ReadEntry(*entry, options);
    if (!request.ok()) return AtLine(path, number, request.status());
    requests.push_back(*std::move(request));
  }
  return requests;
}

absl::StatusOr<std::vector<Request>> ReadPrompts(const Options& options) {
  const std::string& path = *options.prompts_json;
  ABSL_ASSIGN_OR_RETURN(const std::string file,
                        ReadFile(path, kMaxJsonFileBytes));
  const std::string_view text = absl::StripPrefix(file, "\xEF\xBB\xBF");
  ABSL_ASSIGN_OR_RETURN(std::vector<Request> requests,
                        absl::StripLeadingAsciiWhitespace(text).starts_with('[')
                            ? ReadList(text, options)
                            : ReadLines(text, options));
  if (requests.empty()) {
    return absl::InvalidArgumentError(path + " has no prompts");
  }
  return requests;
}

absl::StatusOr<std::vector<Request>> MakePrompts(const Options& options) {
  const int count = options.num_prompts.value_or(kDefaultSyntheticPrompts);
  if (int64_t{count} * options.prompt_tokens > kMaxSyntheticTokens) {
    return absl::InvalidArgumentError(
        absl::StrCat(count, " prompts of ", options.prompt_tokens,
                     " tokens are more than the limit of ", kMaxSyntheticTokens,
                     " tokens. Lower --num-prompts or --prompt-tokens."));
  }
  std::mt19937_64 random(options.seed);
  std::vector<Request> requests(count);
  for (Request& request : requests) {
    request.max_new_tokens = options.max_new_tokens;
    request.ignore_eos = true;
    for (int32_t& id :
         request.prompt.emplace<std::vector<int32_t>>(options.prompt_tokens)) {
      id = kFirstSyntheticId + random() % kSyntheticIds;
    }
  }
  return requests;
}

// A Poisson process that starts with a request.
std::vector<double> MakeArrivals(int count, double rate, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::exponential_distribution<double> gap(rate);
  std::vector<double> arrivals = {0};
  while (std::ssize(arrivals) < count) {
    arrivals.push_back(arrivals.back() + gap(random));
  }
  return arrivals;
}

}  // namespace

absl::StatusOr<Workload> Workload::Create(const Options& options) {
  const std::optional<double> rate = options.request_rate;
  if (rate && !(std::isfinite(*rate) && *rate > 0)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--request-rate is ", *rate, ", but must be finite and above 0"));
  }
  Workload workload;
  ABSL_ASSIGN_OR_RETURN(workload.requests, options.prompts_json
                                               ? ReadPrompts(options)
                                               : MakePrompts(options));
  workload.count = options.num_prompts.value_or(workload.requests.size());
  workload.concurrency =
      options.concurrency.value_or(rate ? kMaxConcurrency : 1);
  if (rate)
    workload.arrivals = MakeArrivals(workload.count, *rate, options.seed);
  return workload;
}

}  // namespace amoeba::client::bench
