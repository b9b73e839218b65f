// gpu.h for tests: one device, which runs kernels on the host. `OpenGpu`
// follows any changes to its description.
//
// Queued work runs only when something waits for it, so a missing wait or a
// buffer that is reused too soon gives wrong results. Fresh memory holds NaNs.
// The process ends on what a GPU would refuse: a launch of an impossible shape,
// a misaligned access, one past the end of a buffer and, if the processor has
// protection keys, host code that touches device memory.
#ifndef AMOEBA_KERNELS_CUDA_EMULATION_EMULATED_GPU_H_
#define AMOEBA_KERNELS_CUDA_EMULATION_EMULATED_GPU_H_

#include <cstdint>
#include <functional>
#include <optional>

#include "absl/status/status.h"
#include "kernels/cuda/runtime/gpu.h"

namespace amoeba::cuda::emulation {

// What the host has asked of the devices.
struct Counts {
  int64_t kernels = 0;  // Those in graphs too.
  int64_t graph_launches = 0;
  int64_t lone_launches = 0;
  int64_t waits = 0;  // Calls that block until the device is somewhere.
  int64_t downloads = 0;
  int64_t engine_uploads = 0;  // Those that the copy engine makes.
  int64_t largest_pin = 0;     // In bytes.
};

// While one exists, it watches and steers every emulated device. Make and end
// it, and use its members, while they have no work.
struct Probe {
  Probe();
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe();

  Counts counts;
  // Sees each kernel just before it runs, and may change its arguments.
  std::function<void(void* entry, std::span<std::byte> args)> before_kernel;
  // If set, no more kernels run, and each wait for a queue reports it.
  absl::Status failure;
  // If set, pinning more than this at once is refused.
  std::optional<int64_t> pin_limit;
  bool refuses_graphs = false;
};

// Whether host code is kept out of device memory on this processor.
bool ProtectsDeviceMemory();

}  // namespace amoeba::cuda::emulation

#endif  // AMOEBA_KERNELS_CUDA_EMULATION_EMULATED_GPU_H_
