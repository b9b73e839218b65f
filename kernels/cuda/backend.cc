#include "kernels/cuda/backend.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "kernels/cuda/products/kernels.h"
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/cuda/runtime/launcher.h"
#include "kernels/cuda/stream.h"
#include "kernels/packing.h"

namespace amoeba {
namespace {

constexpr int kLeastCapability = 80;

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::unique_ptr<cuda::Gpu> gpu,
              std::unique_ptr<cuda::LaunchTuner> tuner)
      : gpu_(std::move(gpu)), tuner_(std::move(tuner)) {}

  std::optional<DeviceMemory> device_memory() const override {
    DeviceMemory memory = gpu_->Memory();
    memory.host_overhead += 2 * cuda::Launcher::kRingBytes +
                            cuda::Launcher::kMaxStagedBytes +
                            cuda::Replayer::kMaxKnownBytes;
    return memory;
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    return gpu_->Allocate(bytes);
  }

  absl::StatusOr<Buffer> AllocatePinned(int64_t bytes) override {
    return gpu_->AllocatePinned(bytes);
  }

  int64_t StreamBytes(const OpLimits& limits) const override {
    return cuda::StreamDeviceBytes(limits);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      const OpLimits& limits) override {
    return cuda::MakeStream(*gpu_, *tuner_, limits);
  }

  void PackWeights(const MatrixShape& shape, const std::byte* from,
                   std::byte* to) const override {
    PackPanels(shape, cuda::kPanelRows, from, to);
  }

 private:
  const std::unique_ptr<cuda::Gpu> gpu_;
  const std::unique_ptr<cuda::LaunchTuner> tuner_;
};

}  // namespace

absl::StatusOr<std::vector<CudaDevice>> ListCudaDevices() {
  ABSL_ASSIGN_OR_RETURN(std::vector<CudaDevice> devices, cuda::ListGpus());
  const CudaDevice first = devices.front();
  std::erase_if(devices, [](const CudaDevice& device) {
    return device.capability < kLeastCapability;
  });
  if (!devices.empty()) return devices;
  return absl::FailedPreconditionError(absl::StrFormat(
      "the %s has compute capability %.1f, and Amoeba needs %.1f or later",
      first.name, first.capability / 10.0, kLeastCapability / 10.0));
}

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(
    const CudaDevice& device) {
  return cuda::MakeTunedBackend(device, cuda::MakeTunerFor(device));
}

absl::StatusOr<std::unique_ptr<Backend>> cuda::MakeTunedBackend(
    const CudaDevice& device, std::unique_ptr<LaunchTuner> tuner) {
  ABSL_ASSIGN_OR_RETURN(auto gpu, OpenGpu(device, StreamKernels()));
  return std::make_unique<CudaBackend>(std::move(gpu), std::move(tuner));
}

}  // namespace amoeba
