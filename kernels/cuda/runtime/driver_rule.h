#ifndef AMOEBA_KERNELS_CUDA_RUNTIME_DRIVER_RULE_H_
#define AMOEBA_KERNELS_CUDA_RUNTIME_DRIVER_RULE_H_

#include "absl/status/status.h"
#include "kernels/cuda/backend.h"

namespace amoeba::cuda {

// Whether a driver can run this build's kernels on `device`. Both releases are
// as CUDA numbers them: 12080 is 12.8.
absl::Status CheckDriver(const CudaDevice& device, int driver, int toolkit);

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_RUNTIME_DRIVER_RULE_H_
