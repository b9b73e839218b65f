#ifndef AMOEBA_TOOLS_GPU_CHECK_VENDOR_H_
#define AMOEBA_TOOLS_GPU_CHECK_VENDOR_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "base/tensor.h"
#include "kernels/backend.h"

namespace amoeba {

// NVIDIA's own code, as a baseline: the driver's copy and cuBLAS. Both are
// loaded from the host at run time, and queue their work on one stream. A call
// that fails ends the program.
class Vendor {
 public:
  // `stream` is the CUDA back end's, and outlives the result.
  static absl::StatusOr<std::unique_ptr<Vendor>> Load(Stream& stream);
  ~Vendor();

  void Copy(const void* from, void* to, int64_t bytes) const;

  // out = x * transpose(weights). Both are row-major BF16.
  void MatMul(const void* x, const Matrix& weights, Tensor<float> out) const;

 private:
  struct Functions;

  Vendor() = default;

  std::unique_ptr<Functions> call_;
  void* stream_ = nullptr;
  void* cublas_ = nullptr;
};

}  // namespace amoeba

#endif  // AMOEBA_TOOLS_GPU_CHECK_VENDOR_H_
