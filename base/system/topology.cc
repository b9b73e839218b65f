#include "base/system/topology.h"

#include <hwloc.h>

#include <cerrno>
#include <optional>
#include <set>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"

namespace amoeba {
namespace {

CpuShare ToShare(hwloc_topology_t topology, hwloc_const_cpuset_t set) {
  CpuShare share;
  std::set<hwloc_obj_t> cores;
  for (int cpu = hwloc_bitmap_first(set); cpu >= 0;
       cpu = hwloc_bitmap_next(set, cpu)) {
    share.cpus.push_back(cpu);
    hwloc_obj_t thread = hwloc_get_pu_obj_by_os_index(topology, cpu);
    hwloc_obj_t core =
        hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, thread);
    cores.insert(core != nullptr ? core : thread);
  }
  share.cores = static_cast<int>(cores.size());
  return share;
}

// A node without CPUs of its own, such as a memory expander, gets no share.
std::vector<CpuShare> SharePerNode(hwloc_topology_t topology) {
  hwloc_cpuset_t taken = hwloc_bitmap_alloc();
  std::vector<CpuShare> shares;
  for (hwloc_obj_t node =
           hwloc_get_obj_by_type(topology, HWLOC_OBJ_NUMANODE, 0);
       node != nullptr; node = node->next_cousin) {
    if (hwloc_bitmap_iszero(node->cpuset) ||
        hwloc_bitmap_intersects(node->cpuset, taken)) {
      continue;
    }
    hwloc_bitmap_or(taken, taken, node->cpuset);
    shares.push_back(ToShare(topology, node->cpuset));
  }
  hwloc_bitmap_free(taken);
  return shares;
}

std::vector<CpuShare> ShareEvenly(hwloc_topology_t topology, int count) {
  hwloc_obj_t root = hwloc_get_root_obj(topology);
  std::vector<hwloc_cpuset_t> sets(count);
  hwloc_distrib(topology, &root, 1, sets.data(), count,
                hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE), 0);
  std::vector<CpuShare> shares;
  for (hwloc_cpuset_t set : sets) {
    shares.push_back(ToShare(topology, set));
    hwloc_bitmap_free(set);
  }
  return shares;
}

}  // namespace

absl::StatusOr<std::vector<CpuShare>> ShareCpus(std::optional<int> count) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) {
    return absl::ErrnoToStatus(errno, "cannot start hwloc");
  }
  hwloc_cpuset_t mask = hwloc_bitmap_alloc();
  const absl::Cleanup release = [&] {
    hwloc_bitmap_free(mask);
    hwloc_topology_destroy(topology);
  };
  if (hwloc_topology_load(topology) != 0 ||
      hwloc_get_cpubind(topology, mask, HWLOC_CPUBIND_THREAD) != 0 ||
      hwloc_topology_restrict(topology, mask, 0) != 0) {
    return absl::ErrnoToStatus(errno, "cannot read this machine's topology");
  }
  return count ? ShareEvenly(topology, *count) : SharePerNode(topology);
}

}  // namespace amoeba
