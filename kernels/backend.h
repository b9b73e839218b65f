// What a device must provide to run a model.
//
// Same bits: every op computes each output row from that row's inputs alone, in
// an order that depends on neither the other rows nor the number of threads.
#ifndef AMOEBA_KERNELS_BACKEND_H_
#define AMOEBA_KERNELS_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/tensor.h"
#include "kernels/op_types.h"

namespace amoeba {

// Device memory, aligned to at least 256 bytes. The deleter frees it at once,
// so no queued op may still use it.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// A point in a stream. Safe to use from any thread.
class Event {
 public:
  virtual ~Event() = default;

  // Whether all that was queued before the point has run.
  virtual bool Done() = 0;
  // Blocks until `Done`.
  virtual void Synchronize() = 0;
};

// A queue of ops that run in order, perhaps after the call returns. One thread
// uses a stream at a time.
//
// `Tensor`, `Matrix` and raw pointers name device memory. Spans are host memory
// and, but for `Download`, are free again when the call returns.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void Upload(std::span<const std::byte> from, void* to) = 0;
  // `to` is filled once a later event is done.
  virtual void Download(const void* from, std::span<std::byte> to) = 0;

  virtual std::shared_ptr<Event> Record() = 0;
  // Holds later ops back until `event`, of another stream, is done.
  virtual void Wait(std::shared_ptr<Event> event) = 0;
  // Blocks until the queue is empty, and reports any failure of the device.
  virtual absl::Status Synchronize() = 0;

  // out[i] = scale * table[tokens[i]].
  virtual void Embed(const Matrix& table, std::span<const int32_t> tokens,
                     float scale, Tensor<float> out) = 0;

  // out[i] = x[rows[i]].
  virtual void GatherRows(Tensor<const float> x, std::span<const int32_t> rows,
                          Tensor<float> out) = 0;

  // out = weight * x / sqrt(mean(x^2) + epsilon), by row. `out` may be `x`.
  virtual void RmsNorm(Tensor<const float> x, const float* weight,
                       float epsilon, Tensor<float> out) = 0;

  // Applies several matrices to one input. For quantised weights, each row of
  // `x` is first rounded to int8 in blocks as long as those of the weights.
  virtual void MatMul(Tensor<const float> x,
                      std::span<const Projection> projections) = 0;

  // Rotates, in place, each head of the rows of `queries` and `keys`.
  virtual void Rope(const RopeParams& params, const SequenceBatch& batch,
                    Tensor<float> queries, Tensor<float> keys) = 0;

  // Writes each row's key and value at its position in its sequence's pages.
  virtual void StoreKv(Tensor<const float> keys, Tensor<const float> values,
                       const SequenceBatch& batch, const KvPages& kv) = 0;

  // Causal attention of each row over its sequence's stored keys and values.
  virtual void Attend(const AttentionParams& params,
                      Tensor<const float> queries, const SequenceBatch& batch,
                      const KvPages& kv, Tensor<float> out) = 0;

  // Picks each row's `experts.cols` largest logits, largest first and ties to
  // the lower id. Weights are their softmax: over the chosen experts if
  // `normalize`, else over all.
  virtual void Route(Tensor<const float> logits, bool normalize,
                     Tensor<int32_t> experts, Tensor<float> weights) = 0;

  // For each group and i:
  //   out[out_rows[i]] = down(silu(gate(v)) * up(v)), v = x[in_rows[i]].
  // The groups share a width.
  virtual void RunExperts(Tensor<const float> x,
                          std::span<const ExpertGroup> groups,
                          Tensor<float> out) = 0;

  // x[i] += scale * sum over j of weights[i][j] * parts[rows[i * k + j]], in
  // the order of j, where k = weights.cols.
  virtual void Combine(Tensor<const float> parts, std::span<const int32_t> rows,
                       Tensor<const float> weights, float scale,
                       Tensor<float> x) = 0;

  // x += scale * delta.
  virtual void AddScaled(Tensor<const float> delta, float scale,
                         Tensor<float> x) = 0;
};

// A device. Safe to use from any thread, and outlives what it makes.
class Backend {
 public:
  virtual ~Backend() = default;

  // The contents are unspecified.
  virtual absl::StatusOr<Buffer> Allocate(int64_t bytes) = 0;

  // What `CreateStream` allocates for ops within `limits`.
  virtual int64_t StreamBytes(const OpLimits& limits) const = 0;
  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      const OpLimits& limits) = 0;

  // Rearranges `shape.file_bytes()` bytes of host memory, as a checkpoint holds
  // them and at any alignment, into `shape.packed_bytes()` bytes at `to`, on
  // the calling thread. A matrix may be packed in pieces: the piece that starts
  // at row r, a multiple of `kPackRows`, belongs at r * shape.row_bytes().
  // A matrix starts on a multiple of 64 bytes.
  virtual void PackWeights(const MatrixShape& shape, const std::byte* from,
                           std::byte* to) const = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_BACKEND_H_
