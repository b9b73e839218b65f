// The back end for NVIDIA GPUs of compute capability 8.0 and later.
#ifndef AMOEBA_KERNELS_CUDA_BACKEND_H_
#define AMOEBA_KERNELS_CUDA_BACKEND_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace amoeba {

struct CudaDevice {
  int ordinal = 0;  // Among those that CUDA_VISIBLE_DEVICES leaves.
  std::string name;
  std::string uuid;        // As nvidia-smi writes it: "GPU-8932f937-...".
  std::string pci_bus_id;  // As /sys/bus/pci/devices does: "0000:3b:00.0".
  int capability = 0;      // 90 for 9.0.
  int64_t memory_bytes = 0;
  int multiprocessors = 0;
  int max_shared_bytes = 0;  // Of one block.
};

// The usable devices: at least one, or an error that says why there is none.
// It takes no memory on any of them.
absl::StatusOr<std::vector<CudaDevice>> ListCudaDevices();

// The `native_handle` of its streams is a cudaStream_t. Asking for it makes the
// device the calling thread's current one, as NCCL and cuBLAS need.
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(
    const CudaDevice& device);

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_CUDA_BACKEND_H_
