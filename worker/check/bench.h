#ifndef AMOEBA_WORKER_CHECK_BENCH_H_
#define AMOEBA_WORKER_CHECK_BENCH_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "worker/arena.h"

namespace amoeba {

// A stream and a little memory on which to try ops. Any two hand out the same
// random data after a `Reset`. Not thread-safe.
class Bench {
 public:
  static constexpr int kMaxCols = 1024;

  // `backend` outlives it.
  static absl::StatusOr<Bench> Create(Backend& backend, int head_dim);

  Stream& stream() { return *stream_; }

  // Frees all that it has handed out.
  void Reset();

  template <typename T = float>
  Tensor<T> Put(const std::vector<T>& values, int cols) {
    return {reinterpret_cast<T*>(PutBytes(std::as_bytes(std::span(values)))),
            static_cast<int>(values.size()) / cols, cols};
  }
  template <typename T = float>
  Tensor<T> Zeros(int rows, int cols) {
    return Put(std::vector<T>(int64_t{rows} * cols), cols);
  }
  // Evenly spread from -1 to 1.
  Tensor<float> Random(int rows, int cols);
  // Keeps the variance of its inputs, roughly.
  Matrix RandomMatrix(const MatrixShape& shape);

  // Waits for the ops, whose failure `stream().Synchronize()` goes on
  // reporting.
  template <typename T>
  std::vector<T> Get(Tensor<T> tensor) {
    std::vector<T> values(tensor.size());
    stream_->Download(tensor.data, std::as_writable_bytes(std::span(values)));
    stream_->Synchronize().IgnoreError();
    return values;
  }

 private:
  std::byte* PutBytes(std::span<const std::byte> bytes);

  Backend* backend_ = nullptr;
  Buffer memory_;
  std::unique_ptr<Stream> stream_;
  Arena arena_;
  std::mt19937 random_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_CHECK_BENCH_H_
