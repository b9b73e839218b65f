#include "client/command/bench/report.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/json.h"

namespace amoeba::client::bench {
namespace {

// Raised when a field changes its meaning or goes. tools/plot_bench.py checks
// it.
constexpr int kReportVersion = 1;
constexpr const char* kStatistics[] = {"mean", "p50", "p90", "p99", "max"};

template <typename T>
OrderedJson OrNull(const std::optional<T>& value) {
  return value ? OrderedJson(*value) : OrderedJson();
}

// Percentiles lie on the line between the two nearest samples.
OrderedJson Summarize(std::vector<double> samples) {
  if (samples.empty()) return nullptr;
  std::ranges::sort(samples);
  const auto percentile = [&](double fraction) {
    const double rank = fraction * static_cast<double>(samples.size() - 1);
    const auto below = static_cast<size_t>(rank);
    return std::lerp(samples[below],
                     samples[std::min(below + 1, samples.size() - 1)],
                     rank - static_cast<double>(below));
  };
  return {
      {"mean", std::reduce(samples.begin(), samples.end()) / samples.size()},
      {"p50", percentile(0.5)},
      {"p90", percentile(0.9)},
      {"p99", percentile(0.99)},
      {"max", samples.back()}};
}

// Failed requests count only towards the duration.
OrderedJson Figures(const Measurement& measurement) {
  double seconds = 0;
  std::optional<int64_t> prompt_tokens = 0;
  int64_t output_tokens = 0;
  std::vector<double> latency, first, between, per_token;
  for (const Outcome& outcome : measurement.outcomes) {
    seconds = std::max(seconds, outcome.end);
    if (!outcome.tokens.ok()) continue;
    const auto& [prompt, output] = *outcome.tokens;
    prompt_tokens = prompt && prompt_tokens
                        ? std::optional(*prompt_tokens + *prompt)
                        : std::nullopt;
    output_tokens += output;
    latency.push_back(outcome.end - outcome.start);
    const std::vector<double>& times = outcome.token_times;
    if (!times.empty()) first.push_back(times.front() - outcome.start);
    for (size_t i = 1; i < times.size(); ++i) {
      between.push_back(times[i] - times[i - 1]);
    }
    if (times.size() > 1 && output > 1) {
      per_token.push_back((times.back() - times.front()) / (output - 1));
    }
  }
  OrderedJson cache = OrderedJson::object();
  for (const auto& [tier, uses] : measurement.cache) {
    const auto total = static_cast<double>(uses.hits + uses.misses);
    if (total == 0) continue;
    cache[tier] = {{"hits", uses.hits},
                   {"misses", uses.misses},
                   {"hit_rate", uses.hits / total}};
  }
  return {{"completed", latency.size()},
          {"failed", measurement.outcomes.size() - latency.size()},
          {"duration_seconds", seconds},
          {"prompt_tokens", OrNull(prompt_tokens)},
          {"output_tokens", output_tokens},
          {"requests_per_second", latency.size() / seconds},
          {"output_tokens_per_second", output_tokens / seconds},
          {"seconds",
           {{"latency", Summarize(latency)},
            {"time_to_first_token", Summarize(std::move(first))},
            {"time_between_tokens", Summarize(std::move(between))},
            {"time_per_output_token", Summarize(std::move(per_token))}}},
          {"cache", std::move(cache)}};
}

std::string Table(const OrderedJson& report) {
  std::string table;
  const auto row = [&](const std::string& name, const std::string& value) {
    absl::StrAppendFormat(&table, "%-24s%s\n", name, value);
  };
  const auto number = [&](const char* key) {
    return report[key].get<double>();
  };
  const OrderedJson& prompt_tokens = report["prompt_tokens"];
  row("model", report["model"]);
  row("requests", absl::StrFormat("%.0f completed, %.0f failed",
                                  number("completed"), number("failed")));
  row("tokens",
      absl::StrFormat("%s in, %.0f out",
                      prompt_tokens.is_null() ? "?" : prompt_tokens.dump(),
                      number("output_tokens")));
  row("end-to-end time", absl::StrFormat("%.2f s", number("duration_seconds")));
  row("throughput", absl::StrFormat("%.2f requests/s, %.1f output tokens/s",
                                    number("requests_per_second"),
                                    number("output_tokens_per_second")));
  for (const auto& [tier, uses] : report["cache"].items()) {
    row(tier + " cache hit rate",
        absl::StrFormat("%.1f%%", 100 * uses["hit_rate"].get<double>()));
  }

  std::string cells;
  for (const char* name : kStatistics) cells += absl::StrFormat("%10s", name);
  table += '\n';
  row("milliseconds", cells);
  for (const auto& [name, summary] : report["seconds"].items()) {
    if (summary.is_null()) continue;
    cells.clear();
    for (const char* statistic : kStatistics) {
      cells +=
          absl::StrFormat(" %9.1f", 1000 * summary[statistic].get<double>());
    }
    row(absl::StrReplaceAll(name, {{"_", " "}}), cells);
  }
  return table;
}

}  // namespace

Report MakeReport(const Options& options, const std::string& model,
                  const Workload& workload, const Measurement& measurement) {
  OrderedJson json = {{"version", kReportVersion},
                      {"label", options.label.value_or(options.server)},
                      {"server", options.server},
                      {"model", model},
                      {"prompts_json", OrNull(options.prompts_json)},
                      {"concurrency", workload.concurrency},
                      {"request_rate", OrNull(options.request_rate)},
                      {"seed", options.seed}};
  json.update(Figures(measurement));
  Report report = {
      json.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + '\n',
      Table(json)};
  for (const Outcome& outcome : measurement.outcomes) {
    if (outcome.tokens.ok()) continue;
    report.failures = absl::AbortedError(absl::StrCat(
        json["failed"].dump(), " of ", workload.count,
        " requests failed. The first: ", outcome.tokens.status().message()));
    break;
  }
  return report;
}

}  // namespace amoeba::client::bench
