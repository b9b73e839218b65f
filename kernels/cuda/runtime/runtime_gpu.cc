// gpu.h over the CUDA runtime.
#include <cuda_runtime_api.h>
#include <glog/logging.h>

#include <algorithm>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "base/environment.h"
#include "base/sizes.h"
#include "base/system/machine.h"
#include "kernels/cuda/runtime/driver_rule.h"
#include "kernels/cuda/runtime/gpu.h"

namespace amoeba::cuda {
namespace {

// The runtime says only what all processes have taken of a device. Anything
// beyond this is not ours.
constexpr int64_t kMaxContextBytes = 1 << 30;

absl::Status ToStatus(cudaError_t error, std::string_view action) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Or another library would take it for its own.
  return {
      error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                         : absl::StatusCode::kInternal,
      absl::StrCat("CUDA could not ", action, ": ", cudaGetErrorString(error))};
}

// A device, and its first failure. Safe to use from any thread.
class Context {
 public:
  explicit Context(int ordinal) : ordinal_(ordinal) {}

  // Each thread has a current device, which most calls go by.
  void Enter() { Note(cudaSetDevice(ordinal_), "use the GPU"); }

  void Note(cudaError_t error, std::string_view action) {
    if (error == cudaSuccess) return;
    const absl::MutexLock lock(mutex_);
    status_.Update(ToStatus(error, action));
  }

  absl::Status status() {
    const absl::MutexLock lock(mutex_);
    return status_;
  }

 private:
  const int ordinal_;
  absl::Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

class RuntimeEvent final : public Event {
 public:
  RuntimeEvent(Context& context, cudaStream_t stream, unsigned flags)
      : context_(context) {
    context_.Enter();
    context_.Note(cudaEventCreateWithFlags(&event_, flags), "make an event");
    context_.Note(cudaEventRecord(event_, stream), "record an event");
  }

  ~RuntimeEvent() override {
    context_.Enter();
    context_.Note(cudaEventDestroy(event_), "end an event");
  }

  bool Done() override {
    context_.Enter();
    const cudaError_t error = cudaEventQuery(event_);
    if (error == cudaErrorNotReady) return false;
    context_.Note(error, "finish its work");
    return true;
  }

  void Synchronize() override {
    context_.Enter();
    context_.Note(cudaEventSynchronize(event_), "finish its work");
  }

  cudaEvent_t handle() const { return event_; }

 private:
  Context& context_;
  cudaEvent_t event_ = nullptr;
};

class RuntimeGraph final : public Graph {
 public:
  explicit RuntimeGraph(Context& context) : context_(context) {}

  ~RuntimeGraph() override {
    if (ready_ == nullptr) return;
    context_.Enter();
    context_.Note(cudaGraphExecDestroy(ready_), "end a graph");
  }

  cudaError_t Build(std::span<const KernelLaunch> launches) {
    context_.Enter();
    cudaGraph_t graph = nullptr;
    cudaError_t error = cudaGraphCreate(&graph, 0);
    if (error != cudaSuccess) return error;
    cudaGraphNode_t last = nullptr;
    for (const auto& [kernel, grid, args] : launches) {
      void* argument = const_cast<std::byte*>(args.data());
      const cudaKernelNodeParams node = {
          .func = kernel.entry,
          .gridDim = dim3(grid.x, grid.y, grid.z),
          .blockDim = dim3(kernel.threads),
          .sharedMemBytes = static_cast<unsigned>(kernel.shared_bytes),
          .kernelParams = &argument};
      cudaGraphNode_t before = last;
      error = before == nullptr
                  ? cudaGraphAddKernelNode(&last, graph, nullptr, 0, &node)
                  : cudaGraphAddKernelNode(&last, graph, &before, 1, &node);
      if (error != cudaSuccess) break;
    }
    if (error == cudaSuccess) error = cudaGraphInstantiate(&ready_, graph, 0);
    cudaGraphDestroy(graph);
    return error;
  }

  cudaGraphExec_t handle() const { return ready_; }

 private:
  Context& context_;
  cudaGraphExec_t ready_ = nullptr;
};

class RuntimeQueue final : public Queue {
 public:
  RuntimeQueue(Context& context, cudaStream_t stream)
      : context_(context), stream_(stream) {}

  ~RuntimeQueue() override {
    Synchronize().IgnoreError();
    context_.Note(cudaStreamDestroy(stream_), "end a stream");
  }

  void Launch(const KernelLaunch& launch) override {
    const auto& [kernel, grid, args] = launch;
    void* argument = const_cast<std::byte*>(args.data());
    context_.Enter();
    context_.Note(cudaLaunchKernel(kernel.entry, dim3(grid.x, grid.y, grid.z),
                                   dim3(kernel.threads), &argument,
                                   kernel.shared_bytes, stream_),
                  "launch a kernel");
  }

  std::unique_ptr<Graph> MakeGraph(
      std::span<const KernelLaunch> launches) override {
    auto graph = std::make_unique<RuntimeGraph>(context_);
    const absl::Status status =
        ToStatus(graph->Build(launches), "make a graph");
    if (status.ok()) return graph;
    LOG_FIRST_N(WARNING, 1)
        << status.message() << ". Kernels are launched one by one.";
    return nullptr;
  }

  void Launch(Graph& graph) override {
    context_.Enter();
    context_.Note(
        cudaGraphLaunch(static_cast<RuntimeGraph&>(graph).handle(), stream_),
        "launch a graph");
  }

  void CopyToDevice(std::span<const std::byte> from, void* to) override {
    context_.Enter();
    context_.Note(cudaMemcpyAsync(to, from.data(), from.size(),
                                  cudaMemcpyHostToDevice, stream_),
                  "copy to the GPU");
  }

  void CopyToHost(const void* from, std::span<std::byte> to) override {
    context_.Enter();
    context_.Note(cudaMemcpyAsync(to.data(), from, to.size(),
                                  cudaMemcpyDeviceToHost, stream_),
                  "copy from the GPU");
  }

  std::shared_ptr<Event> Record() override {
    return std::make_shared<RuntimeEvent>(context_, stream_,
                                          cudaEventDisableTiming);
  }

  void Wait(Event& event) override {
    context_.Enter();
    context_.Note(
        cudaStreamWaitEvent(stream_, static_cast<RuntimeEvent&>(event).handle(),
                            cudaEventWaitDefault),
        "wait for an event");
  }

  absl::Status Synchronize() override {
    context_.Enter();
    context_.Note(cudaStreamSynchronize(stream_), "finish its work");
    return context_.status();
  }

  double Seconds(const std::function<void()>& enqueue) override {
    const RuntimeEvent start(context_, stream_, cudaEventDefault);
    enqueue();
    RuntimeEvent end(context_, stream_, cudaEventDefault);
    end.Synchronize();
    float milliseconds = 0;
    context_.Note(
        cudaEventElapsedTime(&milliseconds, start.handle(), end.handle()),
        "time its work");
    return milliseconds / 1e3;
  }

  void* native_handle() override {
    context_.Enter();
    return stream_;
  }

 private:
  Context& context_;
  cudaStream_t stream_;
};

class RuntimeGpu final : public Gpu {
 public:
  explicit RuntimeGpu(const CudaDevice& device)
      : device_(device), context_(device.ordinal) {}

  absl::Status Open(std::span<const AnyKernel> kernels) {
    context_.Enter();
    ABSL_RETURN_IF_ERROR(context_.status());
    for (const AnyKernel& kernel : kernels) ABSL_RETURN_IF_ERROR(Load(kernel));
    const DeviceMemory memory = Memory();
    overhead_ = std::min(memory.total - memory.free, kMaxContextBytes);
    host_overhead_ = ResidentBytes();  // So early, it is mostly the driver.
    return context_.status();
  }

  const CudaDevice& device() const override { return device_; }

  DeviceMemory Memory() const override {
    size_t free = 0;
    size_t total = 0;
    context_.Enter();
    context_.Note(cudaMemGetInfo(&free, &total), "measure the GPU's memory");
    return {static_cast<int64_t>(total), static_cast<int64_t>(free), overhead_,
            host_overhead_};
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    return AllocateBy(cudaMalloc, cudaFree, bytes, "the GPU's");
  }

  absl::StatusOr<Buffer> AllocatePinned(int64_t bytes) override {
    return AllocateBy(cudaMallocHost, cudaFreeHost, bytes, "pinned host");
  }

  absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() override {
    context_.Enter();
    cudaStream_t stream = nullptr;
    ABSL_RETURN_IF_ERROR(
        ToStatus(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
                 "make a stream"));
    return std::make_unique<RuntimeQueue>(context_, stream);
  }

 private:
  absl::Status Load(const AnyKernel& kernel) {
    // Asking about a kernel is the documented way to load it.
    cudaFuncAttributes attributes;
    ABSL_RETURN_IF_ERROR(ToStatus(
        cudaFuncGetAttributes(&attributes, kernel.entry), "load a kernel"));
    return ToStatus(
        cudaFuncSetAttribute(
            kernel.entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
            device_.max_shared_bytes - attributes.sharedSizeBytes),
        "give a kernel its shared memory");
  }

  absl::StatusOr<Buffer> AllocateBy(cudaError_t (*allocate)(void**, size_t),
                                    cudaError_t (*release)(void*),
                                    int64_t bytes, std::string_view whose) {
    context_.Enter();
    void* data = nullptr;
    ABSL_RETURN_IF_ERROR(ToStatus(
        allocate(&data, std::max<int64_t>(bytes, 1)),
        absl::StrCat("take ", FormatSize(bytes), " of ", whose, " memory")));
    return Buffer(static_cast<std::byte*>(data),
                  [this, release](std::byte* start) {
                    context_.Enter();
                    context_.Note(release(start), "free memory");
                  });
  }

  const CudaDevice device_;
  mutable Context context_;
  int64_t overhead_ = 0;
  int64_t host_overhead_ = 0;
};

std::string FormatUuid(const cudaUUID_t& uuid) {
  const std::string digits =
      absl::BytesToHexString({uuid.bytes, sizeof(uuid.bytes)});
  return absl::StrCat("GPU-", digits.substr(0, 8), "-", digits.substr(8, 4),
                      "-", digits.substr(12, 4), "-", digits.substr(16, 4), "-",
                      digits.substr(20));
}

absl::Status ExplainNoDevices(cudaError_t error) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) {
    return absl::FailedPreconditionError("no NVIDIA driver is installed");
  }
  if (error == cudaErrorInsufficientDriver) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the NVIDIA driver is for CUDA %d.%d, but this build needs CUDA %d; "
        "update the driver, or build with an older toolkit",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000));
  }
  std::string message = absl::StrCat("the NVIDIA driver finds no GPU (",
                                     cudaGetErrorString(error), ")");
  if (const auto visible = GetEnv("CUDA_VISIBLE_DEVICES")) {
    absl::StrAppend(&message, "; CUDA_VISIBLE_DEVICES is \"", *visible, "\"");
  }
  return absl::FailedPreconditionError(message);
}

}  // namespace

absl::StatusOr<std::vector<CudaDevice>> ListGpus() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error != cudaSuccess || count == 0) return ExplainNoDevices(error);
  std::vector<CudaDevice> devices;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    cudaDeviceProp it;
    ABSL_RETURN_IF_ERROR(
        ToStatus(cudaGetDeviceProperties(&it, ordinal), "describe a GPU"));
    devices.push_back(
        {.ordinal = ordinal,
         .name = it.name,
         .uuid = FormatUuid(it.uuid),
         .pci_bus_id = absl::StrFormat("%04x:%02x:%02x.0", it.pciDomainID,
                                       it.pciBusID, it.pciDeviceID),
         .capability = 10 * it.major + it.minor,
         .memory_bytes = static_cast<int64_t>(it.totalGlobalMem),
         .multiprocessors = it.multiProcessorCount,
         .max_shared_bytes = static_cast<int>(it.sharedMemPerBlockOptin)});
  }
  return devices;
}

absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(
    const CudaDevice& device, std::span<const AnyKernel> kernels) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  ABSL_RETURN_IF_ERROR(CheckDriver(device, driver, CUDART_VERSION));
  auto gpu = std::make_unique<RuntimeGpu>(device);
  ABSL_RETURN_IF_ERROR(gpu->Open(kernels));
  return gpu;
}

std::unique_ptr<LaunchTuner> MakeTunerFor(const CudaDevice& device) {
  return MakeTimingTuner(TuningFileOf(device));
}

}  // namespace amoeba::cuda
