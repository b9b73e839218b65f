// Stands in for the back end in a build without a CUDA toolkit.
#include "kernels/cuda/backend.h"

namespace amoeba {

absl::StatusOr<std::vector<CudaDevice>> ListCudaDevices() {
  return absl::UnimplementedError(
      "this build has no CUDA code; to get it, build with nvcc on the PATH or "
      "with CUDA_HOME set");
}

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(
    const CudaDevice& /*device*/) {
  return ListCudaDevices().status();
}

}  // namespace amoeba
