// What a worker would hold and how fast it would run, without loading weights.
#ifndef AMOEBA_WORKER_PLAN_FORECAST_H_
#define AMOEBA_WORKER_PLAN_FORECAST_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/protocol/control.h"
#include "worker/drafts/draft_model.h"
#include "worker/memory/memory_plan.h"
#include "worker/plan/speed_model.h"
#include "worker/worker.h"

namespace amoeba {

// The flags of `amoeba plan`, which has checked their ranges.
struct Question {
  std::string weight_type;
  std::optional<int> prompt_tokens;
  std::optional<int> new_tokens;
  std::optional<double> hit_rate;
  std::string trace;
  // In GB/s. What is unset is measured, if that can be done.
  std::optional<double> memory_bandwidth;
  std::optional<double> disk_bandwidth;  // Of all workers together.
  std::optional<double> pcie_bandwidth;
  std::optional<double> network_bandwidth;
  // In 10^12 operations a second, two to a multiply-add.
  std::optional<double> arithmetic_rate;
  std::optional<double> network_latency;  // In milliseconds.
  int streams = 16;
  int tensor_size = 1;
  int stages = 1;
  // It is then no error if the model does not fit in the layout above.
  bool only_layouts = false;
};

// One way to divide the model among the workers.
struct LayoutForecast {
  Deployment deployment;
  bool fits = false;
  Times prefill;
  Times decode;
  Times streams;  // For a token of each of `Question::streams`.
};

struct Forecast {
  std::string family;
  int64_t parameters = 0;
  std::set<WeightType> types;
  bool types_assumed = false;

  Hello device;
  MemoryRequest request;
  MemoryPlan plan;
  std::string description;  // Of the plan.
  MemoryUsage host;
  std::optional<MemoryUsage> gpu;
  int shard = 0;  // The experts that it runs.
  int64_t expert_bytes = 0;
  int longest_context = 0;  // That --max-seq-length could ask for.

  // The workload is one stream.
  int prompt_tokens = 0;
  int new_tokens = 0;
  int64_t host_peak = 0;
  Deployment deployment;
  double memory_bandwidth = 0;
  // Unset if some rate is neither given nor measurable.
  std::optional<Rates> rates;
  Times prefill;
  Times decode;
  int streams = 0;
  std::vector<LayoutForecast> layouts;  // With several workers.

  std::vector<std::string> assumptions;  // Sentences.
};

// What a worker would start with.
struct Subject {
  std::string path;  // Of a model, which may have only its config.
  const Hello& device;
  const Transport& transport;
  const Worker::Options& options;
  // This machine's CPU, for measuring, and the threads that it has of it.
  Backend& local;
  int local_threads;
  DrafterChoice drafter;
};

// If the model does not fit, the error is the one that the worker would give.
absl::StatusOr<Forecast> MakeForecast(const Subject& subject,
                                      const Question& question);

// As docs/plan.md has it, but with one `worker` in place of `workers`.
std::string ForecastJson(const Forecast& forecast);
// Only its `layouts`.
std::string LayoutsJson(const Forecast& forecast);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_PLAN_FORECAST_H_
