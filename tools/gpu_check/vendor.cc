#include "tools/gpu_check/vendor.h"

#include <dlfcn.h>
#include <glog/logging.h>

#include <cstddef>

#include "absl/strings/str_cat.h"

namespace amoeba {
namespace {

// From cublas_api.h and library_types.h, which a build need not have.
constexpr int kPlain = 0;
constexpr int kTransposed = 1;
constexpr int kFloat = 0;
constexpr int kBrainFloat = 14;
constexpr int kComputeInFloats = 68;
constexpr int kAnyAlgorithm = -1;

template <typename Function>
void Find(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  CHECK(function != nullptr) << dlerror();
}

}  // namespace

// Each returns 0 on success.
struct Vendor::Functions {
  int (*copy)(void* to, const void* from, size_t bytes, void* stream);
  int (*create)(void** handle);
  int (*destroy)(void* handle);
  int (*set_stream)(void* handle, void* stream);
  int (*gemm)(void* handle, int a_op, int b_op, int m, int n, int k,
              const void* alpha, const void* a, int a_type, int a_stride,
              const void* b, int b_type, int b_stride, const void* beta,
              void* c, int c_type, int c_stride, int compute, int algorithm);
};

absl::StatusOr<std::unique_ptr<Vendor>> Vendor::Load(Stream& stream) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* cublas = dlopen("libcublas.so.13", RTLD_NOW);
  if (cublas == nullptr) cublas = dlopen("libcublas.so.12", RTLD_NOW);
  if (driver == nullptr || cublas == nullptr) {
    return absl::NotFoundError(
        absl::StrCat("cannot load the driver and cuBLAS 13 or 12 (", dlerror(),
                     "); add their folders to LD_LIBRARY_PATH"));
  }
  std::unique_ptr<Vendor> vendor(new Vendor);
  vendor->call_ = std::make_unique<Functions>();
  Functions& call = *vendor->call_;
  Find(driver, "cuMemcpyDtoDAsync_v2", call.copy);
  Find(cublas, "cublasCreate_v2", call.create);
  Find(cublas, "cublasDestroy_v2", call.destroy);
  Find(cublas, "cublasSetStream_v2", call.set_stream);
  Find(cublas, "cublasGemmEx", call.gemm);
  vendor->stream_ = stream.native_handle();
  CHECK_EQ(call.create(&vendor->cublas_), 0);
  CHECK_EQ(call.set_stream(vendor->cublas_, vendor->stream_), 0);
  return vendor;
}

Vendor::~Vendor() { call_->destroy(cublas_); }

void Vendor::Copy(const void* from, void* to, int64_t bytes) const {
  CHECK_EQ(call_->copy(to, from, bytes, stream_), 0);
}

void Vendor::MatMul(const void* x, const Matrix& weights,
                    Tensor<float> out) const {
  const float one = 1;
  const float zero = 0;
  const int cols = weights.shape.cols;
  // To cuBLAS, which is column-major, this is transpose(weights) * x.
  CHECK_EQ(
      call_->gemm(cublas_, kTransposed, kPlain, out.cols, out.rows, cols, &one,
                  weights.data, kBrainFloat, cols, x, kBrainFloat, cols, &zero,
                  out.data, kFloat, out.cols, kComputeInFloats, kAnyAlgorithm),
      0);
}

}  // namespace amoeba
