// Divides a machine's cores, memory and GPUs among its workers.
#ifndef AMOEBA_CLIENT_COMMAND_MACHINE_SHARES_H_
#define AMOEBA_CLIENT_COMMAND_MACHINE_SHARES_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/system/topology.h"
#include "client/command/child.h"
#include "client/command/gpus.h"
#include "client/command/launch_plan.h"

namespace amoeba::client {

// The GPUs that the workers may use, or none if they are to run on the CPU.
absl::StatusOr<std::vector<Gpu>> FindGpus(const LaunchOptions& options,
                                          const std::string& worker_program);

// Each has an entry for each worker, unless there are no GPUs.
struct Shares {
  std::vector<GpuShare> gpus;
  std::vector<CpuShare> cpus;
};

// Unless `options` counts the workers, there is one for each GPU or NUMA node.
absl::StatusOr<Shares> ShareMachine(const LaunchOptions& options,
                                    std::span<const Gpu> gpus);

// Adds each worker's share to a copy of `common`.
std::vector<Child::Options> MakeWorkers(const LaunchOptions& options,
                                        const Shares& shares,
                                        Child::Options common,
                                        int64_t host_budget);

// The fewest of `gpus` that hold every expert, since each further one adds
// exchanges to every layer. Unset if it takes them all.
std::optional<Shares> FewestGpus(const LaunchOptions& options,
                                 std::vector<Gpu> gpus,
                                 const Child::Options& common,
                                 int64_t host_budget);

void WarnOfSmallSharedMemory(std::span<const GpuShare> gpus);

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_MACHINE_SHARES_H_
