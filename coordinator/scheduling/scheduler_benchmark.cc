// The scheduler's time for a step, as each dimension of its load grows tenfold.
#include <benchmark/benchmark.h>

#include <chrono>
#include <random>
#include <utility>
#include <vector>

#include "coordinator/scheduling/scheduler.h"

namespace amoeba {
namespace {

constexpr int kMaxRows = 1024;
constexpr int kNewTokens = 256;
// So few that there is always a draft on offer.
constexpr int kVocabSize = 16;

// A scheduler with all its features on, and a model that takes no time.
class Load {
 public:
  Load(int streams, int prompt_tokens, bool penalties)
      : scheduler_({streams, /*prefix_cache=*/true, /*speculation=*/true},
                   PageLayout(ModelSpec())),
        prompt_tokens_(prompt_tokens),
        penalties_(penalties) {
    const int pages =
        streams * ((prompt_tokens + kNewTokens) / kPageTokens + 3);
    scheduler_.AddHome(1, pages, /*spill_slots=*/pages);
  }

  void FillTo(int requests) {
    while (scheduler_.running() + scheduler_.waiting() < requests) {
      SequenceRequest request = {.id = ++last_id_,
                                 .prompt = std::vector<int32_t>(prompt_tokens_),
                                 .max_new_tokens = kNewTokens};
      for (int32_t& token : request.prompt) token = Token();
      if (penalties_) request.sampling.repetition_penalty = 1.1F;
      scheduler_.Add(std::move(request));
    }
  }

  // Returns its rows.
  int Step() {
    const std::vector<StepPlan> plans = scheduler_.Plan(kMaxRows);
    std::vector<StepResult> results = {{.run_micros = 1000}};
    for (const SequenceChunk& chunk : plans[0].chunks) {
      for (size_t i = 0; i < chunk.logit_rows.size(); ++i) {
        results[0].samples.push_back({.token = Token()});
      }
    }
    scheduler_.Commit(results);
    scheduler_.TakeUpdates();
    return plans[0].rank_rows[0];
  }

 private:
  int32_t Token() { return static_cast<int32_t>(random_() % kVocabSize); }

  Scheduler scheduler_;
  const int prompt_tokens_;
  const bool penalties_;
  std::minstd_rand random_;
  SequenceId last_id_ = 0;
};

// Requests come and go, so the steps prefill, decode, evict and offload.
void Steps(benchmark::State& state) {
  const auto streams = static_cast<int>(state.range(0));
  const auto queued = static_cast<int>(state.range(2));
  Load load(streams, static_cast<int>(state.range(1)), state.range(3) != 0);
  double rows = 0;
  for ([[maybe_unused]] auto _ : state) {
    load.FillTo(streams + queued);
    const auto start = std::chrono::steady_clock::now();
    rows += load.Step();
    const std::chrono::duration<double> time =
        std::chrono::steady_clock::now() - start;
    state.SetIterationTime(time.count());
  }
  state.counters["rows"] = {rows, benchmark::Counter::kAvgIterations};
  state.counters["per_row"] = {
      rows, benchmark::Counter::kIsRate | benchmark::Counter::kInvert};
}

BENCHMARK(Steps)
    ->ArgNames({"streams", "prompt", "queued", "penalties"})
    ->Args({64, 400, 100, 0})
    ->Args({64, 400, 1000, 0})
    ->Args({64, 400, 10000, 0})
    ->Args({6, 400, 100, 0})
    ->Args({640, 400, 100, 0})
    ->Args({64, 4000, 100, 0})
    ->Args({64, 40000, 100, 0})
    ->Args({64, 4000, 100, 1})
    ->Args({64, 40000, 100, 1})
    ->Iterations(10000)
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace amoeba

BENCHMARK_MAIN();
