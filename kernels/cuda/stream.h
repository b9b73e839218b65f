#ifndef AMOEBA_KERNELS_CUDA_STREAM_H_
#define AMOEBA_KERNELS_CUDA_STREAM_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/runtime/gpu.h"

namespace amoeba::cuda {

// Every kernel that a stream may launch.
std::vector<AnyKernel> StreamKernels();

// What `MakeStream` takes of the device.
int64_t StreamDeviceBytes(const OpLimits& limits);

absl::StatusOr<std::unique_ptr<Stream>> MakeStream(Gpu& gpu, LaunchTuner& tuner,
                                                   const OpLimits& limits);

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_STREAM_H_
