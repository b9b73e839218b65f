#include "client/command/layout_choice.h"

#include <algorithm>
#include <iostream>
#include <limits>
#include <map>
#include <string>

#include "base/environment.h"
#include "base/json.h"
#include "client/command/programs.h"

namespace amoeba::client {
namespace {

// A team stops while it lacks a worker, so it must be clearly quicker.
constexpr double kLeastGain = 1.1;

// Those of a usual worker. The choice depends little on them.
std::map<std::string, std::string> NominalRates(bool on_gpus) {
  return {{"memory-bandwidth", on_gpus ? "2000" : "30"},
          {"arithmetic-rate", on_gpus ? "150" : "0.5"},
          {"disk-bandwidth", "3"},
          {"pcie-bandwidth", "25"}};
}

}  // namespace

Layout GivenLayout(const LaunchOptions& options) {
  return {options.tensor_parallel_size.value_or(1),
          options.pipeline_parallel_size.value_or(1)};
}

Layout ChooseLayout(const LaunchOptions& options,
                    const std::vector<Child::Options>& workers, bool on_gpus) {
  Layout best = GivenLayout(options);
  const bool rebalances = std::ranges::any_of(options.tuning, [](auto& flag) {
    return flag.first.starts_with("rebalance-") && flag.second;
  });
  if (options.tensor_parallel_size || options.pipeline_parallel_size ||
      rebalances || workers.size() < 2 || !options.join.empty() ||
      GetEnv(kTokenVariable))
    return best;
  Child::Options worker = workers.back();
  worker.argv.insert(worker.argv.end(), {"--plan", "--only-layouts"});
  if (on_gpus && !options.described_gpus)
    worker.argv.emplace_back("--described-gpu");
  std::map<std::string, std::string> question = NominalRates(on_gpus);
  for (const auto& [name, value] : options.question) {
    if (value) question[name] = *value;
  }
  for (const auto& [name, value] : question) AddFlag(worker, name, value);
  // A start will name the cause of any failure.
  const absl::StatusOr<OrderedJson> layouts =
      ParseOrderedJson(OutputOf(worker.argv).value_or("[]"), "the layouts");
  double least = std::numeric_limits<double>::infinity();
  for (const OrderedJson& it : layouts.value_or(OrderedJson::array())) {
    const Layout layout = {it.at("tensor_parallel_size"),
                           it.at("pipeline_parallel_size")};
    // Each stage sees only its own routing.
    if (!it.contains("request_seconds") ||
        (layout.stages > 1 && options.trace_routing))
      continue;
    const double seconds = it.at("request_seconds").get<double>() *
                           (layout.team_size() > 1 ? kLeastGain : 1);
    if (seconds >= least) continue;
    least = seconds;
    best = layout;
  }
  if (best.team_size() > 1 && !options.dry_run) {
    std::cerr << "Using --tensor-parallel-size " << best.tensor_size
              << " --pipeline-parallel-size " << best.stages << ".\n";
  }
  return best;
}

void AddLayoutFlags(Child::Options& child, const Layout& layout) {
  if (layout.team_size() == 1) return;
  AddFlag(child, "tensor-parallel-size", layout.tensor_size);
  AddFlag(child, "pipeline-parallel-size", layout.stages);
}

}  // namespace amoeba::client
