// Times each hot kernel of the CPU back end as a share of this machine's limit:
// the rate at which the same threads read memory or multiply, whichever binds.
// Small ops find their rows in the caches, and so can pass 100%.
//
// Usage: kernel_benchmark [--threads N] [--instruction_set NAME] [--limits]
//                         [--benchmark_filter=REGEX]

#include <benchmark/benchmark.h>
#include <glog/logging.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
#include <utility>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/system/machine.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/machine_limits.h"
#include "kernels/testing/workbench.h"

ABSL_FLAG(int, threads, amoeba::UsableCores(), "Threads that compute.");
ABSL_FLAG(std::string, instruction_set, amoeba::CpuInstructionSets()[0],
          "As amoeba's --instruction-set.");
ABSL_FLAG(bool, limits, false, "Only print the machine's limits, as JSON.");

namespace amoeba {
namespace {

constexpr int kPrefillRows = 512;
constexpr int kPositions = 4096;
constexpr int64_t kPoolBytes = 1 << 30;

void Time(const Work& work, const cpu::MachineLimits& limits, Stream& stream,
          benchmark::State& state) {
  using Clock = std::chrono::steady_clock;
  work.queue();  // Wakes the threads.
  const Clock::time_point start = Clock::now();
  while (state.KeepRunning()) work.queue();
  CHECK_EQ(stream.Synchronize(), absl::OkStatus());
  const double runs =
      state.iterations() /
      std::chrono::duration<double>(Clock::now() - start).count();
  const double memory = 100 * runs * work.bytes / limits.memory_bytes;
  const double compute =
      100 * runs * work.multiply_adds /
      (work.int8 ? limits.int8_multiply_adds : limits.float_multiply_adds);
  state.counters = {{"%compute", compute},
                    {"%limit", std::max(memory, compute)},
                    {"%memory", memory},
                    {"GB/s", runs * work.bytes / 1e9},
                    {"GMAC/s", runs * work.multiply_adds / 1e9}};
}

// Registers `make`, which is called only if the benchmark is selected.
using Add =
    std::function<void(const std::string& name, std::function<Work()> make)>;

void AddProducts(Workbench& bench, const Add& add) {
  for (const BlockFormat& format : kBlockFormats) {
    for (const int rows : {1, 2, 4, 8, 16, 32, kPrefillRows}) {
      add(absl::StrCat("Product/", format.name, "/rows:", rows),
          [=, &bench] { return bench.Product(format.type, rows); });
    }
  }
  using enum WeightType;
  for (const WeightType type : {kQ4_K, kQ6_K, kQ8_0, kMXFP4, kBF16}) {
    // An expert has one row up to 16 in all, and 32 of a prefill's.
    for (const int rows : {1, 16, 32, 64, 128, kPrefillRows}) {
      add(absl::StrCat("Experts/", FormatOf(type).name, "/rows:", rows),
          [=, &bench] { return bench.Experts(type, rows); });
    }
  }
}

void AddAttention(Workbench& bench, const Add& add) {
  // Those of Qwen3-30B-A3B, Mixtral, gpt-oss and DeepSeek-V2-Lite.
  const std::pair<const char*, AttentionShape> shapes[] = {
      {"32:4x128", Workbench::kAttention},
      {"32:8x128", {32, 8, 128}},
      {"64:8x64", {64, 8, 64}},
      {"64:8x64,window", {64, 8, 64, 0, 128}},
      {"16:latent", {16, 1, 576, 512}}};
  for (const auto& [name, shape] : shapes) {
    for (const int rows : {1, kPrefillRows}) {
      add(absl::StrCat("Attention/", name, "/rows:", rows),
          [=, &bench] { return bench.Attention(shape, kPositions, rows); });
    }
  }
}

void AddRowOps(Workbench& bench, const Add& add) {
  for (const auto& [name, make] : {std::pair{"RmsNorm", &Workbench::RmsNorm},
                                   {"Route", &Workbench::Route},
                                   {"Combine", &Workbench::Combine}}) {
    for (const int rows : {1, kPrefillRows}) {
      add(absl::StrCat(name, "/rows:", rows),
          [=, &bench] { return (bench.*make)(rows); });
    }
  }
  const std::pair<const char*, SampleRequest> requests[] = {
      {"greedy", {.temperature = 0}},
      {"plain", {.uniform = 0.5}},
      {"top_k", {.top_k = 40, .uniform = 0.5}},
      {"top_p", {.top_p = 0.9f, .uniform = 0.5}}};
  for (const auto& [name, request] : requests) {
    add(absl::StrCat("Sample/", name),
        [=, &bench] { return bench.Sample(request); });
  }
}

absl::Status Run(const std::string& instruction_set, int threads,
                 bool only_limits) {
  if (threads < 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("--threads is ", threads, ", but must be at least 1."));
  }
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend,
                        MakeCpuBackend(instruction_set, threads));
  const cpu::MachineLimits limits =
      cpu::MeasureMachineLimits(instruction_set, threads);
  const std::string json = absl::StrFormat(
      R"({"instruction_set": "%s", "threads": %d, "memory_bytes": %.4g, )"
      R"("float_multiply_adds": %.4g, "int8_multiply_adds": %.4g})",
      instruction_set, threads, limits.memory_bytes, limits.float_multiply_adds,
      limits.int8_multiply_adds);
  if (only_limits) {
    std::cout << json << '\n';
    return absl::OkStatus();
  }
  benchmark::AddCustomContext("limits_per_second", json);

  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream,
                        backend->CreateStream(Workbench::Limits(kPrefillRows)));
  Workbench bench(*backend, *stream, kPrefillRows, kPoolBytes);
  const Add add = [&](const std::string& name, std::function<Work()> make) {
    benchmark::RegisterBenchmark(
        name,
        [&, make = std::move(make)](benchmark::State& state) {
          Time(make(), limits, *stream, state);
        })
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  };
  AddProducts(bench, add);
  AddAttention(bench, add);
  AddRowOps(bench, add);
  benchmark::RunSpecifiedBenchmarks();
  return absl::OkStatus();
}

}  // namespace
}  // namespace amoeba

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv, [] {
    std::cout << "kernel_benchmark [--threads N] [--instruction_set NAME] "
                 "[--limits], and the flags of\n";
    benchmark::PrintDefaultHelp();
  });
  absl::ParseCommandLine(argc, argv);
  const absl::Status status =
      amoeba::Run(absl::GetFlag(FLAGS_instruction_set),
                  absl::GetFlag(FLAGS_threads), absl::GetFlag(FLAGS_limits));
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
