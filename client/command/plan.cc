#include <algorithm>
#include <iostream>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/sizes.h"
#include "client/command/programs.h"
#include "client/command/verbs.h"

namespace amoeba::client {
namespace {

// Only the worker's program can say what a worker would take and do.
absl::StatusOr<OrderedJson> Ask(Child::Options worker,
                                const PlanOptions& options) {
  worker.argv.emplace_back("--plan");
  for (const auto& [name, value] : options.launch.question)
    AddFlag(worker, name, value);
  const absl::StatusOr<std::string> output = OutputOf(worker.argv, worker.cpus);
  if (output.ok()) return ParseOrderedJson(*output, "the worker's plan");
  return absl::FailedPreconditionError(
      absl::StripPrefix(output.status().message(), "amoeba-worker: "));
}

// Workers go in step, so the figures of the whole are those of the one with the
// least memory. Those that differ only in their GPU's number are asked once.
absl::StatusOr<OrderedJson> AskAll(const std::vector<Child::Options>& workers,
                                   const PlanOptions& options) {
  std::map<std::vector<std::string>, OrderedJson> answers;
  OrderedJson list = OrderedJson::array();
  for (const Child::Options& worker : workers) {
    std::vector<std::string> flags;
    std::string_view gpu;
    for (const std::string& flag : worker.argv) {
      if (flag.starts_with("--gpu=")) {
        gpu = absl::StripPrefix(flag, "--gpu=");
      } else {
        flags.push_back(flag);
      }
    }
    OrderedJson& answer = answers[flags];
    if (answer.is_null()) {
      ABSL_ASSIGN_OR_RETURN(answer, Ask(worker, options));
    }
    list.push_back(answer["worker"]);
    if (!gpu.empty()) list.back()["device"] = absl::StrCat("cuda:", gpu);
  }
  OrderedJson whole =
      std::ranges::min_element(answers, {}, [](const auto& each) {
        const OrderedJson& worker = each.second.at("worker");
        return worker.at(worker.contains("gpu") ? "gpu" : "host")
            .at("budget_bytes")
            .template get<int64_t>();
      })->second;
  whole.erase("worker");
  whole["workers"] = std::move(list);
  return whole;
}

void PrintWorkers(const OrderedJson& workers) {
  for (size_t i = 0; i < workers.size(); ++i) {
    const OrderedJson& it = workers[i];
    const int threads = it["threads"];
    std::cout << absl::StrFormat("Worker %d: %s (%s), %d thread%s\n", i + 1,
                                 it["device"].get<std::string>(),
                                 it["instruction_set"].get<std::string>(),
                                 threads, threads == 1 ? "" : "s");
    // Neighbours with the same plan share one copy of it.
    const std::string parts = it["memory_plan"];
    if (i + 1 < workers.size() && workers[i + 1]["memory_plan"] == parts) {
      continue;
    }
    for (const std::string_view line :
         absl::StrSplit(parts, '\n', absl::SkipEmpty())) {
      std::cout << "  " << line << '\n';
    }
    std::cout << absl::StrFormat(
        "  expected peak  %10s  in the worker itself, for the stream below\n"
        "  only on disk   %10s  %d of its %d experts\n",
        FormatSize(it["host"]["expected_peak_bytes"]),
        FormatSize(it["disk"]["expert_bytes"]),
        it["disk"]["experts"].get<int>(), it["experts"].get<int>());
  }
}

void PrintSpeed(std::string_view phase, const OrderedJson& speed,
                std::string_view unit) {
  std::vector<std::string> parts;
  for (const std::string part : {"compute", "disk", "pcie", "network"}) {
    const double seconds = speed[part + "_seconds"];
    if (seconds == 0) continue;
    parts.push_back(seconds < 1
                        ? absl::StrFormat("%s %.3g ms", part, 1e3 * seconds)
                        : absl::StrFormat("%s %.1f s", part, seconds));
  }
  const double rate = speed["tokens_per_second"];
  std::cout << absl::StrFormat("  %-14s %10.*f tok/s  %s %s\n", phase,
                               rate < 1 ? 3 : 1, rate,
                               absl::StrJoin(parts, ", "), unit);
}

void PrintRates(const OrderedJson& rates) {
  std::cout << "\nRates\n";
  for (const std::string link :
       {"memory", "disk", "disk_burst", "pcie", "network"}) {
    const double rate = rates.value(link + "_bandwidth", 0.0);
    if (rate == 0) continue;
    std::cout << absl::StrFormat("  %-14s %10.2f GB/s\n", link, rate / 1e9);
  }
  for (const auto& [op, rate] : rates["ops"].items()) {
    std::cout << absl::StrFormat("  %-14s %10.2f GB/s or %.3f TOPS\n", op,
                                 rate["bandwidth"].get<double>() / 1e9,
                                 rate["arithmetic_rate"].get<double>() / 1e12);
  }
}

void PrintLayouts(const OrderedJson& plan) {
  std::cout << absl::StrFormat(
      "\nLayouts, in tok/s\n  %-20s %10s %10s %10s\n", "tensor x pipeline",
      "prefill", "decode",
      absl::StrCat(plan["streams"].get<int>(), " streams"));
  for (const OrderedJson& it : plan["layouts"]) {
    const int ranks = it["tensor_parallel_size"];
    const int stages = it["pipeline_parallel_size"];
    std::cout << absl::StrFormat(
        "  %-20s", absl::StrCat(ranks, " x ", stages,
                                ranks * stages == 1 ? ", experts only" : ""));
    for (const char* figure : {"prefill", "decode", "streams"}) {
      if (it.contains(figure))
        std::cout << absl::StrFormat(" %10.1f", it[figure].get<double>());
    }
    const bool shown = ranks == plan["tensor_parallel_size"] &&
                       stages == plan["pipeline_parallel_size"];
    std::cout << (it["fits"].get<bool>() ? "" : " does not fit")
              << (shown ? "  the plan above\n" : "\n");
  }
}

void Print(const OrderedJson& plan) {
  std::cout << absl::StrFormat(
      "%s: %.3g billion parameters in %s%s\n\n",
      plan["family"].get<std::string>(),
      plan["total_parameters"].get<double>() / 1e9,
      absl::StrJoin(plan["weight_types"].get<std::vector<std::string>>(), ", "),
      plan["weight_types_assumed"].get<bool>() ? " (assumed)" : "");
  PrintWorkers(plan["workers"]);
  std::cout << absl::StrFormat(
      "\nThe longest context that fits, with --max-seq-length: %d tokens\n"
      "\nOne stream with a prompt of %d tokens and %d new ones\n"
      "  hit rate       %10.1f %%\n",
      plan["longest_context"].get<int>(), plan["prompt_tokens"].get<int>(),
      plan["new_tokens"].get<int>(), 100 * plan["hit_rate"].get<double>());
  if (plan.contains("rates")) {
    PrintSpeed("prefill", plan["prefill"], "in all");
    PrintSpeed("decode", plan["decode"], "a token");
  }
  if (plan.contains("layouts")) PrintLayouts(plan);
  if (plan.contains("rates")) PrintRates(plan["rates"]);
  std::cout << '\n';
  for (const std::string sentence : plan["assumptions"]) {
    std::cout << sentence << '\n';
  }
}

}  // namespace

absl::Status Plan(const PlanOptions& options) {
  LaunchOptions launch = options.launch;
  launch.dry_run = true;
  ABSL_ASSIGN_OR_RETURN(const LaunchPlan processes, PlanLaunch(launch));
  ABSL_ASSIGN_OR_RETURN(const OrderedJson plan,
                        AskAll(processes.workers, options));
  if (options.json) {
    std::cout << plan.dump(2) << '\n';
  } else {
    Print(plan);
  }
  return absl::OkStatus();
}

}  // namespace amoeba::client
