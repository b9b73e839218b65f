#include "client/command/machine_shares.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <iostream>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/environment.h"
#include "base/json.h"
#include "base/round.h"
#include "base/sizes.h"
#include "base/system/machine.h"
#include "client/command/layout_choice.h"
#include "client/command/programs.h"

namespace amoeba::client {
namespace {

// One for each share of the CPUs, with its threads and pinning set.
std::vector<Child::Options> SpreadWorkers(const Child::Options& common,
                                          const std::vector<CpuShare>& shares,
                                          std::optional<int> threads) {
  const int count = static_cast<int>(shares.size());
  const int cores = UsableCores();
  // Threads that share a core are better off if the kernel can move them.
  const bool pin = count > 1 && count <= cores &&
                   std::ranges::all_of(shares, [&](const CpuShare& share) {
                     return threads.value_or(1) <= share.cores;
                   });
  std::vector<Child::Options> workers;
  for (const CpuShare& share : shares) {
    Child::Options& worker = workers.emplace_back(common);
    AddFlag(worker, "threads",
            threads.value_or(std::clamp(cores / count, 1, share.cores)));
    if (pin) worker.cpus = share.cpus;
  }
  return workers;
}

absl::StatusOr<std::vector<Gpu>> DescribedGpus(const LaunchOptions& options) {
  if (options.device == "cpu") {
    return absl::InvalidArgumentError("--gpus cannot go with --device cpu");
  }
  const absl::StatusOr<int64_t> bytes = ParseSize(options.device_memory, 0);
  if (!bytes.ok()) {
    return absl::InvalidArgumentError(
        "--gpus needs --device-memory as a size, for all of them together");
  }
  std::vector<Gpu> gpus(*options.described_gpus);
  for (int i = 0; i < std::ssize(gpus); ++i) {
    gpus[i] = {i, CeilDiv(*bytes, std::ssize(gpus))};
  }
  return gpus;
}

void AssignGpus(const LaunchOptions& options, std::span<const GpuShare> gpus,
                std::vector<Child::Options>& workers) {
  for (size_t i = 0; i < gpus.size(); ++i) {
    Child::Options& worker = workers[i];
    AddFlag(worker, "gpu", gpus[i].ordinal);
    AddFlag(worker, "device-memory", absl::StrCat(gpus[i].bytes, "B"));
    AddFlag(worker, "device-share", absl::StrFormat("%.17g", gpus[i].part));
    AddFlag(worker, "gpu-misses", options.gpu_misses);
    if (options.described_gpus) worker.argv.emplace_back("--described-gpu");
    if (gpus.size() == 1 && options.join.empty() &&
        GivenLayout(options).team_size() == 1 && !GetEnv(kTokenVariable)) {
      worker.argv.emplace_back("--alone");
    }
    // NCCL refuses two ranks on a GPU, unless they seem to be on two machines.
    if (gpus[i].has_neighbours) {
      worker.environment["NCCL_HOSTID"] = absl::StrCat(HostName(), "-", i);
    }
  }
}

// Whether its GPU would have a slot for each of its experts.
bool HoldsItsShard(Child::Options worker) {
  worker.argv.insert(worker.argv.end(), {"--plan", "--described-gpu"});
  const absl::StatusOr<OrderedJson> plan =
      ParseOrderedJson(OutputOf(worker.argv).value_or(""), "the worker's plan");
  return plan.ok() && plan->at("worker").at("gpu").at("expert_slots") >=
                          plan->at("worker").at("experts");
}

}  // namespace

absl::StatusOr<std::vector<Gpu>> FindGpus(const LaunchOptions& options,
                                          const std::string& worker_program) {
  // A mistake in it should not wait for a machine that has a GPU.
  ABSL_RETURN_IF_ERROR(
      ParseSize(options.device_memory, TotalMemoryBytes()).status())
          .SetPrepend()
      << "--device-memory ";
  if (options.described_gpus) return DescribedGpus(options);
  if (options.device == "cpu" || options.remote_workers)
    return std::vector<Gpu>();
  absl::StatusOr<std::vector<Gpu>> gpus = ListGpus(worker_program);
  if (gpus.ok()) return gpus;
  if (options.device == "cuda") {
    return absl::FailedPreconditionError(absl::StrCat(
        "--device cuda needs a usable GPU: ", gpus.status().message()));
  }
  std::cerr << "Using the CPU: " << gpus.status().message() << '\n';
  return std::vector<Gpu>();
}

absl::StatusOr<Shares> ShareMachine(const LaunchOptions& options,
                                    std::span<const Gpu> gpus) {
  Shares shares;
  std::optional<int> workers = options.workers;
  if (!gpus.empty()) {
    workers = workers.value_or(gpus.size());
    ABSL_ASSIGN_OR_RETURN(shares.gpus,
                          ShareGpus(gpus, *workers, options.device_memory));
  }
  ABSL_ASSIGN_OR_RETURN(shares.cpus, ShareCpus(workers));
  if (!workers && std::ssize(shares.cpus) > UsableCores()) {
    // A CPU quota allows fewer cores than there are NUMA nodes.
    ABSL_ASSIGN_OR_RETURN(shares.cpus, ShareCpus(1));
  }
  return shares;
}

std::vector<Child::Options> MakeWorkers(const LaunchOptions& options,
                                        const Shares& shares,
                                        Child::Options common,
                                        int64_t host_budget) {
  const int64_t count = std::ssize(shares.cpus);
  AddFlag(common, "host-memory", absl::StrCat(host_budget / count, "B"));
  AddFlag(common, "local-workers", count);
  std::vector<Child::Options> workers =
      SpreadWorkers(common, shares.cpus, options.threads);
  AssignGpus(options, shares.gpus, workers);
  return workers;
}

std::optional<Shares> FewestGpus(const LaunchOptions& options,
                                 std::vector<Gpu> gpus,
                                 const Child::Options& common,
                                 int64_t host_budget) {
  std::ranges::stable_sort(gpus, std::greater(), &Gpu::free_bytes);
  for (size_t count = 1; count < gpus.size(); ++count) {
    absl::StatusOr<Shares> shares =
        ShareMachine(options, std::span(gpus).first(count));
    if (shares.ok() &&
        HoldsItsShard(
            MakeWorkers(options, *shares, common, host_budget).back())) {
      std::cerr << "The model fits on " << count << " of the " << gpus.size()
                << " GPUs. --workers uses more of them.\n";
      return *std::move(shares);
    }
  }
  return std::nullopt;
}

// NCCL falls back on /dev/shm between GPUs that cannot reach each other's
// memory, and containers make that small.
void WarnOfSmallSharedMemory(std::span<const GpuShare> gpus) {
  constexpr int64_t kBytesPerLink = 40 << 20;
  const int64_t users =
      std::ranges::count(gpus, false, &GpuShare::has_neighbours);
  const int64_t needed = users * (users - 1) * kBytesPerLink;
  std::error_code error;
  const auto room =
      static_cast<int64_t>(std::filesystem::space("/dev/shm", error).available);
  if (error || room >= needed) return;
  std::cerr << "/dev/shm has " << FormatSize(room)
            << " free, but NCCL may need " << FormatSize(needed)
            << ". Enlarge it, or set NCCL_SHM_DISABLE=1.\n";
}

}  // namespace amoeba::client
