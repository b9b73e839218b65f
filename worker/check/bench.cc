#include "worker/check/bench.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "kernels/random_weights.h"

namespace amoeba {
namespace {

constexpr int64_t kBytes = 8 << 20;
constexpr int kProductRows = 32;

}  // namespace

absl::StatusOr<Bench> Bench::Create(Backend& backend, int head_dim) {
  Bench bench;
  bench.backend_ = &backend;
  ABSL_ASSIGN_OR_RETURN(bench.memory_, backend.Allocate(kBytes));
  ABSL_ASSIGN_OR_RETURN(bench.stream_,
                        backend.CreateStream({.rows = kProductRows,
                                              .cols = kMaxCols,
                                              .expert_rows = kProductRows,
                                              .expert_width = kMaxCols,
                                              .head_dim = head_dim,
                                              .vocab_size = kMaxCols}));
  return bench;
}

void Bench::Reset() {
  arena_ = Arena(memory_.get());
  random_.seed(1);
}

Tensor<float> Bench::Random(int rows, int cols) {
  std::vector<float> values(int64_t{rows} * cols);
  std::uniform_real_distribution<float> even(-1, 1);
  std::ranges::generate(values, [&] { return even(random_); });
  return Put(values, cols);
}

Matrix Bench::RandomMatrix(const MatrixShape& shape) {
  const float deviation = 1 / std::sqrt(static_cast<float>(shape.cols));
  std::vector<std::byte> packed(shape.packed_bytes());
  backend_->PackWeights(shape, RandomWeights(shape, deviation, random_).data(),
                        packed.data());
  return {shape, PutBytes(packed)};
}

std::byte* Bench::PutBytes(std::span<const std::byte> bytes) {
  std::byte* data = arena_.TakeBytes(std::ssize(bytes));
  CHECK_LE(arena_.used(), kBytes);
  stream_->Upload(bytes, data);
  return data;
}

}  // namespace amoeba
