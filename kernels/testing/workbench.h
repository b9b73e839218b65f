#ifndef AMOEBA_KERNELS_TESTING_WORKBENCH_H_
#define AMOEBA_KERNELS_TESTING_WORKBENCH_H_

#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "kernels/backend.h"

namespace amoeba {

// An op to time, and the least that it has to do.
struct Work {
  int64_t bytes = 0;
  int64_t multiply_adds = 0;
  bool int8 = false;  // The kind of those multiply-adds.
  // Queues the op once. Valid until the workbench makes other work.
  std::function<void()> queue;
};

struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int latent_dim = 0;  // As in `KvPages`.
  int window = 0;      // As in `AttentionParams`.
};

// Owns random weights and activations on a device, and makes work of them for
// benchmarks. Successive ops walk through a pool of memory, so that no cache
// holds their weights or keys. Unless given, sizes are Qwen3-30B-A3B's.
class Workbench {
 public:
  static constexpr int kHidden = 2048;
  static constexpr int kExpertWidth = 768;
  static constexpr int kExperts = 128;
  static constexpr int kActiveExperts = 8;
  static constexpr int kVocab = 151936;
  static constexpr AttentionShape kAttention = {32, 4, 128};

  // What a stream needs for work of up to `rows` rows.
  static OpLimits Limits(int rows);

  Workbench(Backend& backend, Stream& stream, int rows, int64_t pool_bytes);

  // Tunes the ops that have been queued.
  void Tune() { stream_.Tune(pool_.get(), pool_bytes_); }

  // The queries' projection. `multiply`, if set, stands in for the back end.
  Work Product(
      WeightType type, int rows,
      const std::function<void(const Matrix&, Tensor<float>)>& multiply = {});
  // The rows choose evenly among `experts`, or have experts of their own.
  Work Experts(WeightType type, int rows, int experts = kExperts);
  // For the last `rows` of `positions`.
  Work Attention(const AttentionShape& shape, int positions, int rows);
  Work RmsNorm(int rows);
  Work Route(int rows);
  Work Combine(int rows);
  // Includes a copy of the logits, which sampling spoils.
  Work Sample(const SampleRequest& request);

 private:
  // Fills the pool with as many runs of random matrices of `shapes` as fit.
  void FillPool(const std::vector<MatrixShape>& shapes);
  const Matrix& NextMatrix();

  Backend& backend_;
  Stream& stream_;
  const int64_t pool_bytes_;
  std::mt19937 random_{1};
  Buffer pool_;
  std::vector<MatrixShape> shapes_;  // What the pool was last filled with.
  std::vector<Matrix> matrices_;
  size_t next_ = 0;
  Buffer x_buffer_;
  Buffer out_buffer_;
  Tensor<float> x_;    // Random, and never changed.
  Tensor<float> out_;  // [rows * kActiveExperts, kHidden]
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_TESTING_WORKBENCH_H_
