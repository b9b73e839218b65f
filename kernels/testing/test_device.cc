#include "kernels/testing/test_device.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/random_weights.h"

namespace amoeba {

TestDevice::TestDevice(std::unique_ptr<Backend> backend)
    : backend_(std::move(backend)),
      stream_(backend_
                  ->CreateStream({.rows = 256,
                                  .cols = 4096,
                                  .expert_rows = 256,
                                  .expert_width = 1024,
                                  .head_dim = 576,
                                  .vocab_size = 5000})
                  .value()) {}

Tensor<float> TestDevice::Random(int rows, int cols) {
  std::vector<float> values(static_cast<size_t>(rows) * cols);
  std::normal_distribution<float> normal;
  std::ranges::generate(values, [&] { return normal(random_); });
  return Put(values, cols);
}

Matrix TestDevice::RandomMatrix(const MatrixShape& shape) {
  const float deviation = 1 / std::sqrt(static_cast<float>(shape.cols));
  return Pack(shape, RandomWeights(shape, deviation, random_));
}

Matrix TestDevice::Pack(const MatrixShape& shape,
                        std::span<const std::byte> bytes) {
  std::byte* data = Poisoned(shape.packed_bytes());
  std::vector<std::byte> packed(shape.packed_bytes());
  // In pieces, as the reader does it.
  for (int row = 0; row < shape.rows; row += kPackRows) {
    const int64_t offset = row * shape.row_bytes();
    backend_->PackWeights(
        {shape.type, std::min(kPackRows, shape.rows - row), shape.cols},
        &bytes[offset], &packed[offset]);
  }
  stream_->Upload(packed, data);
  return {shape, data};
}

KvPages TestDevice::BlankPages(int pages, int kv_heads, int head_dim,
                               int latent_dim, KvType type) {
  KvPages kv = {nullptr, 0, kv_heads, head_dim, latent_dim, type};
  kv.page_stride = kv_heads * kv.head_bytes() + 4096;
  kv.data = Poisoned(pages * kv.page_stride);
  return kv;
}

std::byte* TestDevice::Poisoned(int64_t bytes) {
  std::byte* data =
      buffers_.emplace_back(backend_->Allocate(bytes).value()).get();
  stream_->Upload(std::vector(bytes, std::byte{0xFF}), data);
  return data;
}

void TestDevice::Download(const void* from, std::span<std::byte> to) {
  stream_->Download(from, to);
  CHECK(stream_->Synchronize().ok());
}

}  // namespace amoeba
