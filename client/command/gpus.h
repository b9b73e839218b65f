// This machine's GPUs, and each worker's part of them.
#ifndef AMOEBA_CLIENT_COMMAND_GPUS_H_
#define AMOEBA_CLIENT_COMMAND_GPUS_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace amoeba::client {

struct Gpu {
  int ordinal = 0;
  int64_t free_bytes = 0;
};

// Asks the worker's program, since the command links no kernels. Returns at
// least one GPU, or an error that says why there is none.
absl::StatusOr<std::vector<Gpu>> ListGpus(const std::string& worker_program);

struct GpuShare {
  int ordinal = 0;
  int64_t bytes = 0;
  double part = 0;  // Of the machine's budget.
  bool has_neighbours = false;
};

// Deals the GPUs out to `workers` workers in turn. `device_memory` is the text
// of --device-memory. The GPUs in use bear that budget in proportion to their
// free memory, and each one's workers get equal parts.
absl::StatusOr<std::vector<GpuShare>> ShareGpus(std::span<const Gpu> gpus,
                                                int workers,
                                                std::string_view device_memory);

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_GPUS_H_
