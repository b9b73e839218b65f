#include "worker/device.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/sizes.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/backend.h"
#include "worker/plan/described_gpu.h"
#include "worker/transport/nccl_transport.h"
#include "worker/transport/ucx_transport.h"

namespace amoeba {
namespace {

class NoTransport final : public Transport {
 public:
  absl::StatusOr<std::unique_ptr<Communicator>> Open() override {
    return absl::FailedPreconditionError(
        "it was started with --alone, but there are other workers.");
  }
  int64_t OverheadBytes() const override { return 0; }
};

absl::StatusOr<Device> OpenCpu(const DeviceOptions& options,
                               const MemoryRequest& memory) {
  Device device = {.hello = {.device = "cpu",
                             .backend = "cpu",
                             .instruction_sets = CpuInstructionSets()},
                   .worker = {.memory = memory}};
  if (!options.instruction_set.empty()) {
    ABSL_RETURN_IF_ERROR(MakeCpuBackend(options.instruction_set, 1).status());
    device.hello.instruction_sets = {options.instruction_set};
  }
  device.worker.make_backend = [options](const std::string& instruction_set) {
    return MakeCpuBackend(instruction_set, options.threads,
                          options.decode_threads);
  };
  device.transport = MakeUcxTransport({options.loopback_only});
  return device;
}

absl::StatusOr<CudaDevice> FindGpu(int ordinal) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<CudaDevice> gpus, ListCudaDevices());
  const auto found =
      ordinal < 0 ? gpus.begin()
                  : std::ranges::find(gpus, ordinal, &CudaDevice::ordinal);
  if (found != gpus.end()) return *found;
  return absl::NotFoundError(absl::StrCat(
      "GPU ", ordinal, " is not among those that --list-gpus shows."));
}

absl::StatusOr<std::unique_ptr<Backend>> MakeGpuBackend(
    const CudaDevice& gpu, const DeviceOptions& options) {
  if (!options.described) return MakeCudaBackend(gpu);
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, ParseSize(options.memory, 0));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Backend> host, OpenHost(options, 1));
  return std::make_unique<DescribedGpu>(bytes, std::move(host));
}

absl::StatusOr<Device> OpenGpu(const CudaDevice& gpu,
                               const DeviceOptions& options,
                               const MemoryRequest& memory) {
  // Each architecture has its own machine code, whose last bits may differ.
  Device device = {
      .hello = {.device = absl::StrCat("cuda:", gpu.ordinal),
                .backend = options.alone ? "cuda without NCCL" : "cuda",
                .instruction_sets = {options.described
                                         ? "described"
                                         : absl::StrCat("sm_",
                                                        gpu.capability)}},
      .worker = {.memory = memory}};
  ABSL_ASSIGN_OR_RETURN(device.worker.judge, OpenHost(options, 1));
  if (options.misses != "copy") {
    const bool always = options.misses == "split";
    absl::StatusOr<std::unique_ptr<Backend>> cpu =
        MakeGpuStandIn(options.threads, /*takes_floats=*/always);
    if (cpu.ok() || always) {
      ABSL_ASSIGN_OR_RETURN(device.worker.miss_backend, std::move(cpu),
                            _.SetPrepend()
                                << "--gpu-misses cannot be split, since ");
    }
  }
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Backend> backend,
                        MakeGpuBackend(gpu, options));
  device.worker.make_backend = [backend](const std::string& /*set*/) {
    return backend;
  };
  ABSL_ASSIGN_OR_RETURN(
      device.worker.memory.device_budget_bytes,
      ParseSize(options.memory, AvailableBytes(*backend->device_memory())),
      _.SetPrepend() << "--device-memory ");
  if (options.alone) {
    device.transport = std::make_unique<NoTransport>();
    return device;
  }
  ABSL_ASSIGN_OR_RETURN(nccl::Api api,
                        options.described ? nccl::Api() : nccl::Load());
  device.transport = MakeNcclTransport(
      std::move(api), *backend, MakeUcxTransport({options.loopback_only}));
  return device;
}

}  // namespace

absl::StatusOr<Device> OpenDevice(const DeviceOptions& options,
                                  const MemoryRequest& memory) {
  if (options.kind == "cpu") return OpenCpu(options, memory);
  if (options.described) return OpenGpu({}, options, memory);
  if (options.loopback_only) nccl::KeepToLoopback();
  const absl::StatusOr<CudaDevice> gpu = FindGpu(options.gpu);
  if (gpu.ok()) return OpenGpu(*gpu, options, memory);
  if (options.kind == "cuda") {
    return absl::FailedPreconditionError(absl::StrCat(
        "--device cuda needs a usable GPU: ", gpu.status().message()));
  }
  LOG(WARNING) << "Using the CPU: " << gpu.status().message();
  return OpenCpu(options, memory);
}

absl::StatusOr<std::unique_ptr<Backend>> OpenHost(const DeviceOptions& options,
                                                  int threads) {
  return MakeCpuBackend(options.instruction_set.empty()
                            ? CpuInstructionSets().front()
                            : options.instruction_set,
                        threads);
}

absl::StatusOr<std::string> DescribeGpus() {
  ABSL_ASSIGN_OR_RETURN(const std::vector<CudaDevice> gpus, ListCudaDevices());
  std::string lines;
  absl::Status trouble;
  for (const CudaDevice& gpu : gpus) {
    // Only an open device says what is free, and a busy one may not open.
    const absl::StatusOr<std::unique_ptr<Backend>> backend =
        MakeCudaBackend(gpu);
    trouble.Update(backend.status());
    if (!backend.ok()) continue;
    absl::StrAppend(&lines, gpu.ordinal, " ",
                    AvailableBytes(*(*backend)->device_memory()), " ", gpu.name,
                    "\n");
  }
  if (lines.empty()) return trouble;
  return lines;
}

std::string DescribeBackEnds() {
  const absl::Status gpus = ListCudaDevices().status();
  return absl::StrCat(
      "back ends: cpu", absl::IsUnimplemented(gpus) ? "" : ", cuda",
      gpus.ok() || absl::IsUnimplemented(gpus) ? "" : " (no usable GPU)",
      "\ninstruction set: ", CpuInstructionSets().front(), "\n");
}

}  // namespace amoeba
