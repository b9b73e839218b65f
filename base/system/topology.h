#ifndef AMOEBA_BASE_SYSTEM_TOPOLOGY_H_
#define AMOEBA_BASE_SYSTEM_TOPOLOGY_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"

namespace amoeba {

// One worker's part of the machine.
struct CpuShare {
  // The operating system's numbers for its hardware threads.
  std::vector<int> cpus;
  int cores = 0;
};

// Splits the CPUs in this process's affinity mask into `count` shares, or into
// one per NUMA node, keeping together cores that have caches or memory in
// common. Shares overlap only if there are more of them than cores.
absl::StatusOr<std::vector<CpuShare>> ShareCpus(std::optional<int> count);

}  // namespace amoeba

#endif  // AMOEBA_BASE_SYSTEM_TOPOLOGY_H_
