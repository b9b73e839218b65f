#ifndef AMOEBA_KERNELS_TESTING_TEST_DEVICE_H_
#define AMOEBA_KERNELS_TESTING_TEST_DEVICE_H_

#include <memory>
#include <random>
#include <span>
#include <vector>

#include "kernels/backend.h"

namespace amoeba {

// A back end with a stream and memory that lasts as long as it does. Two of
// them hand out the same random data, so a test can run on each and compare.
class TestDevice {
 public:
  explicit TestDevice(std::unique_ptr<Backend> backend);

  Stream& stream() { return *stream_; }

  template <typename T>
  Tensor<T> Put(const std::vector<T>& values, int cols) {
    std::byte* data = Poisoned(std::ssize(values) * sizeof(T));
    stream_->Upload(std::as_bytes(std::span(values)), data);
    return {reinterpret_cast<T*>(data), static_cast<int>(values.size()) / cols,
            cols};
  }

  template <typename T>
  std::vector<T> Get(Tensor<T> tensor) {
    std::vector<T> values(tensor.size());
    Download(tensor.data, std::as_writable_bytes(std::span(values)));
    return values;
  }

  // Full of NaNs.
  template <typename T = float>
  Tensor<T> Blank(int rows, int cols) {
    return {reinterpret_cast<T*>(Poisoned(sizeof(T) * rows * cols)), rows,
            cols};
  }

  // Standard normal values.
  Tensor<float> Random(int rows, int cols);
  // Keeps the variance of its inputs, roughly.
  Matrix RandomMatrix(const MatrixShape& shape);
  Matrix Pack(const MatrixShape& shape, std::span<const std::byte> bytes);
  // Full of NaNs, with unused space between the pages.
  KvPages BlankPages(int pages, int kv_heads, int head_dim, int latent_dim,
                     KvType type = KvType::kF16);

 private:
  std::byte* Poisoned(int64_t bytes);
  void Download(const void* from, std::span<std::byte> to);

  std::unique_ptr<Backend> backend_;
  std::vector<Buffer> buffers_;
  std::unique_ptr<Stream> stream_;
  std::mt19937 random_{7};
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_TESTING_TEST_DEVICE_H_
