// All that the back end asks of the CUDA runtime. runtime_gpu.cc passes it on,
// and the emulation stands in for it in tests. A program links one of the two,
// with the kernels that were compiled for it.
#ifndef AMOEBA_KERNELS_CUDA_RUNTIME_GPU_H_
#define AMOEBA_KERNELS_CUDA_RUNTIME_GPU_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/kernel.h"
#include "kernels/cuda/runtime/launch_tuner.h"

namespace amoeba::cuda {

inline constexpr size_t kMaxArgumentBytes = 4096;

// A `Kernel` of any arguments.
struct AnyKernel {
  template <typename Args>
  AnyKernel(const Kernel<Args>& kernel)  // NOLINT(google-explicit-constructor)
      : entry(reinterpret_cast<void*>(kernel.entry)),
        threads(kernel.threads),
        shared_bytes(kernel.shared_bytes),
        call([](void* function, const void* args) {
          reinterpret_cast<void (*)(Args)>(function)(
              *static_cast<const Args*>(args));
        }) {
    static_assert(sizeof(Args) <= kMaxArgumentBytes);
  }

  void* entry;
  int threads;
  int shared_bytes;
  void (*call)(void* entry, const void* args);  // For the emulation.
};

struct KernelLaunch {
  AnyKernel kernel;
  Grid grid;
  std::span<const std::byte> args;
};

// Launches that run in order, and that the driver has prepared together. It may
// end while it is queued.
class Graph {
 public:
  virtual ~Graph() = default;
};

// A CUDA stream. One thread uses it at a time. After any failure on the device,
// events count as done and `Synchronize` reports the first failure for good.
class Queue {
 public:
  // Waits for what is queued.
  virtual ~Queue() = default;

  virtual void Launch(const KernelLaunch& launch) = 0;
  // Copies the arguments. Null if the driver refuses, which harms nothing.
  virtual std::unique_ptr<Graph> MakeGraph(
      std::span<const KernelLaunch> launches) = 0;
  virtual void Launch(Graph& graph) = 0;

  // The host's side of a copy is pinned memory, unless pinning was refused.
  virtual void CopyToDevice(std::span<const std::byte> from, void* to) = 0;
  virtual void CopyToHost(const void* from, std::span<std::byte> to) = 0;

  virtual std::shared_ptr<Event> Record() = 0;
  // `event` is from the `Record` of a queue of the same device.
  virtual void Wait(Event& event) = 0;
  virtual absl::Status Synchronize() = 0;

  // Waits for what `enqueue` queues, and returns the device's time for it.
  virtual double Seconds(const std::function<void()>& enqueue) = 0;

  virtual void* native_handle() = 0;
};

// One device. Safe to use from any thread, and outlives what it makes.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual const CudaDevice& device() const = 0;
  virtual DeviceMemory Memory() const = 0;

  virtual absl::StatusOr<Buffer> Allocate(int64_t bytes) = 0;
  // Kernels can read it too.
  virtual absl::StatusOr<Buffer> AllocatePinned(int64_t bytes) = 0;

  virtual absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() = 0;
};

// Every visible device, whatever its capability: at least one, or an error.
absl::StatusOr<std::vector<CudaDevice>> ListGpus();

// Only `kernels` may be launched on it. They are loaded now: the driver would
// otherwise look for memory at a kernel's first launch, when none is left.
absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(
    const CudaDevice& device, std::span<const AnyKernel> kernels);

// The tuner that `MakeCudaBackend` uses.
std::unique_ptr<LaunchTuner> MakeTunerFor(const CudaDevice& device);

// `MakeCudaBackend`, for tests that choose the variants themselves.
absl::StatusOr<std::unique_ptr<Backend>> MakeTunedBackend(
    const CudaDevice& device, std::unique_ptr<LaunchTuner> tuner);

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_RUNTIME_GPU_H_
