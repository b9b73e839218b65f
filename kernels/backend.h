// What a device must provide to run a model.
//
// Same bits: every op computes each output row from that row's inputs alone, in
// an order that depends on neither the other rows nor the number of threads.
//
// No op turns a NaN into a number, so damage reaches the logits and is noticed.
#ifndef AMOEBA_KERNELS_BACKEND_H_
#define AMOEBA_KERNELS_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/activation.h"
#include "base/routing.h"
#include "base/tensor.h"
#include "kernels/entries.h"
#include "kernels/op_types.h"
#include "kernels/scalar_steps.h"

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
// and, unless it says otherwise, are free again when a call returns. Every op
// has at least one row.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void Upload(std::span<const std::byte> from, void* to) = 0;
  // `from` is part of an `AllocatePinned` buffer, and must stay as it is until
  // a later event is done. If pinning was refused, any memory will do, slowly.
  virtual void UploadPinned(std::span<const std::byte> from, void* to) = 0;
  // `to` is filled once a later event is done.
  virtual void Download(const void* from, std::span<std::byte> to) = 0;

  virtual std::shared_ptr<Event> Record() = 0;
  // Holds later ops back until `event`, of another stream, is done.
  virtual void Wait(std::shared_ptr<Event> event) = 0;
  // Blocks until the queue is empty, and reports any failure of the device.
  virtual absl::Status Synchronize() = 0;

  // The device's own handle, for a library that queues work on it, or null.
  virtual void* native_handle() { return nullptr; }

  // Says whether the ops that follow are likely to be queued again, on the same
  // device memory and with lists of about the same lengths. The stream may then
  // hold them back until the next call, download, event or wait, and replay
  // them as a whole. It changes no result.
  virtual void ExpectRepeats(bool /*likely*/) {}

  // Finds the fastest way to run the ops of any new size that it has met, and
  // may wait for the device. It changes no result. It only reads `ballast`,
  // which should be much larger than the device's caches.
  virtual void Tune(const std::byte* /*ballast*/, int64_t /*bytes*/) {}

  // out[i] = scale * table[tokens[i]].
  virtual void Embed(const Matrix& table, std::span<const int32_t> tokens,
                     float scale, Tensor<float> out) = 0;

  // out[i] = x[rows[i]].
  virtual void GatherRows(Tensor<const float> x, std::span<const int32_t> rows,
                          Tensor<float> out) = 0;

  virtual void Fill(float value, Tensor<float> x) = 0;

  // x = limit * tanh(x / limit), and NaN for an infinity.
  virtual void Cap(float limit, Tensor<float> x) = 0;

  // Copies `count` columns of each row.
  virtual void CopyColumns(Tensor<const float> from, int from_col,
                           Tensor<float> to, int to_col, int count) = 0;

  // Rounds each `block` values of a row to int8, as a product does. `out` has
  // `NarrowCols` columns.
  virtual void Narrow(Tensor<const float> x, int block, Tensor<float> out) = 0;
  // Writes such rows out again, from column `to_col` of `to`. A product that
  // rounds in those blocks gives the same bits for them as for the originals.
  virtual void Widen(Tensor<const float> narrow, int block, Tensor<float> to,
                     int to_col) = 0;

  // out = weight * x / sqrt(mean(x^2) + epsilon), by row. `out` may be `x`.
  virtual void RmsNorm(Tensor<const float> x, const float* weight,
                       float epsilon, Tensor<float> out) = 0;

  // The same for x - mean(x), and then adds `bias`.
  virtual void LayerNorm(Tensor<const float> x, const float* weight,
                         const float* bias, float epsilon,
                         Tensor<float> out) = 0;

  // Applies several matrices to one input, which is first rounded as
  // `Int8BlockValues` says.
  virtual void MatMul(Tensor<const float> x,
                      std::span<const Projection> projections) = 0;

  // Cuts the rows of `x` and of `out` into an equal slice for each of `heads`,
  // which share a shape. Each multiplies the start of its slice of `x` and
  // fills the start of its slice of `out`.
  virtual void MatMulHeads(Tensor<const float> x, std::span<const Matrix> heads,
                           Tensor<float> out) = 0;

  // Rotates, in place, each head of the rows of `queries` and `keys`. A row of
  // `turns` has the cosine of each pair and then the sine of each.
  virtual void Rope(const RopeParams& params, Tensor<const float> turns,
                    Tensor<float> queries, Tensor<float> keys) = 0;

  // Writes each row's key and value at its position in its sequence's pages.
  // Latent pages ignore `values`. Large numbers are clamped, and an infinity
  // becomes a NaN. For `KvType::kQ8`, a block's scale is its largest magnitude
  // over 127, rounded to a half. `Attend` then sees the nearest multiple of the
  // scale, rounded to a half again.
  virtual void StoreKv(Tensor<const float> keys, Tensor<const float> values,
                       const SequenceBatch& batch, const KvPages& kv) = 0;

  // Attention of each row over its sequence's stored keys and values. A head
  // of `out` has `kv.value_dim()` values.
  virtual void Attend(const AttentionParams& params,
                      Tensor<const float> queries, const SequenceBatch& batch,
                      const KvPages& kv, Tensor<float> out) = 0;

  // Writes each row whose position ends an entry, rounded as by `StoreKv`.
  virtual void StoreEntries(Tensor<const float> x, const SequenceBatch& batch,
                            const EntryPages& pages) = 0;

  // For each row and choice, lists the best blocks of the entries that it can
  // see, in ascending order. Ties go to the lower. A row of `chosen` has equal
  // room for each choice. If not all fit and a score is NaN, the list starts
  // with -1.
  virtual void ChooseEntries(const IndexParams& params,
                             Tensor<const float> queries,
                             const SequenceBatch& batch,
                             const EntryPages& pages,
                             Tensor<int32_t> chosen) = 0;

  // `Attend` over entries. `first` and `second` are the batch with the pages of
  // each source.
  virtual void AttendEntries(const EntryAttention& params,
                             Tensor<const float> queries,
                             const SequenceBatch& first,
                             const SequenceBatch& second,
                             Tensor<float> out) = 0;

  // out = silu of the causal convolution of each column of `x` with its row of
  // `weights`, whose last tap meets the newest input, plus any `bias`. Each
  // sequence has a state of [taps - 1][columns] floats, its latest inputs,
  // oldest first. This op and the next two leave rows alone that are not in
  // `batch`.
  virtual void Convolve(Tensor<const float> x, Tensor<const float> weights,
                        const float* bias, const SequenceBatch& batch,
                        std::span<const StateUpdate> states,
                        Tensor<float> out) = 0;

  // A row of `mixed` is its queries, keys and values. For each row in turn and
  // each value head, with k scaled to length 1 and q to 1 / sqrt(key_dim):
  //   S *= exp(decay_rate * softplus(time_step))
  //   S += k * transpose(sigmoid(strength) * (v - transpose(S) * k))
  //   out = transpose(S) * q
  // In Mamba-2 a row is its values, keys and queries, none of them scaled, and
  // `strengths` goes unused. After the same first step:
  //   S += k * transpose(softplus(time_step) * v)
  //   out = transpose(S) * q + skip * v
  // `states` is [sequence][value head]. Each S is [key_dim][value_dim] floats.
  virtual void DeltaRule(const DeltaRuleParams& params,
                         Tensor<const float> mixed,
                         Tensor<const float> time_steps,
                         Tensor<const float> strengths,
                         const SequenceBatch& batch,
                         std::span<const StateUpdate> states,
                         Tensor<float> out) = 0;

  // Cuts positions into runs of the rate. Each column of a row of `out` is the
  // mean of the values of its run so far, weighted by a softmax of their gates
  // plus the biases of their places.
  virtual void Pool(const PoolParams& params, const SequenceBatch& batch,
                    std::span<const StateUpdate> states) = 0;

  // out = the weighted sum of the streams.
  virtual void ReadStreams(const StreamMix& mix, Tensor<float> out) = 0;
  // Each stream becomes a weighted sum of them all and of `delta`.
  virtual void WriteStreams(const StreamMix& mix,
                            Tensor<const float> delta) = 0;

  // x *= f(gates). `gates` has the rows of `x` or one, and its columns or one.
  virtual void Gate(GateKind kind, Tensor<const float> gates,
                    Tensor<float> x) = 0;

  // Picks each row's experts, best first. They are valid even for NaNs, and
  // distinct unless they are given.
  virtual void Route(Tensor<const float> logits,
                     const ExpertChoice& choice) = 0;

  // For each group and i, with v = x[in_rows[i]]:
  //   out[out_rows[i]] = down(activation(gate(v), up(v)))
  // The groups share a width, and all have a gate or none. They may also all
  // lack `down`, or all have nothing else, to run half of this with the same
  // bits. Only the matrices that run are then packed.
  virtual void RunExperts(const Activation& activation, Tensor<const float> x,
                          std::span<const ExpertGroup> groups,
                          Tensor<float> out) = 0;

  // x[i] += scale * sum over j of weights[i][j] * parts[rows[i * k + j]], in
  // the order of j, where k = weights.cols. A negative row adds nothing.
  virtual void Combine(Tensor<const float> parts, std::span<const int32_t> rows,
                       Tensor<const float> weights, float scale,
                       Tensor<float> x) = 0;

  // x += scale * delta.
  virtual void AddScaled(Tensor<const float> delta, float scale,
                         Tensor<float> x) = 0;

  // Picks a token from each row of `scale` times `logits`, which it may spoil.
  // `results` has one column.
  virtual void Sample(Tensor<float> logits, float scale,
                      std::span<const SampleRequest> requests,
                      Tensor<SampleResult> results) = 0;

  // `RunExperts` for the experts that `choices` names, which the host need not
  // know. With k = choices.cols, choice j of row i fills row i * k + j of
  // `parts`, unless its expert has no slot. If `sum` is set, each has a slot,
  // and `Combine` follows.
  virtual void RunChosenExperts(const Activation& activation,
                                Tensor<const float> x, const ExpertBank& bank,
                                Tensor<const int32_t> choices,
                                Tensor<float> parts,
                                const std::optional<WeightedSum>& sum) = 0;

  // The rest are runs of the ops above, as fused_ops.cc spells them out. A back
  // end may fuse them, if the bits stay the same. Their tensors do not overlap.

  // `RmsNorm` into `normed`, and `MatMul` of that.
  virtual void NormMatMul(Tensor<const float> x, const RmsWeights& norm,
                          Tensor<float> normed,
                          std::span<const Projection> projections);

  // The same for a router, and `Route`.
  virtual void NormRoute(Tensor<const float> x, const RmsWeights& norm,
                         Tensor<float> normed, const Projection& router,
                         const ExpertChoice& choice);

  // `MatMul`, and `AddScaled` of its output, which may be left unwritten.
  virtual void MatMulAdd(Tensor<const float> x, const Projection& projection,
                         float scale, Tensor<float> sums);

  // `RmsNorm` of each head, `Rope` and `StoreKv`. It may spoil `keys`.
  virtual void TransformAndStore(const HeadTransform& transform,
                                 Tensor<float> queries, Tensor<float> keys,
                                 Tensor<const float> values,
                                 const SequenceBatch& batch, const KvPages& kv);
};

// The memory of a device that has its own.
struct DeviceMemory {
  int64_t total = 0;
  int64_t free = 0;  // Now.
  // What this process has taken of it apart from `Allocate` and `CreateStream`.
  int64_t overhead = 0;
  // The same in host memory: the driver, and what two streams pin.
  int64_t host_overhead = 0;
};

// A device. Safe to use from any thread, and outlives what it makes.
class Backend {
 public:
  virtual ~Backend() = default;

  // Unset if device memory is the host's, which the host may then write to.
  virtual std::optional<DeviceMemory> device_memory() const {
    return std::nullopt;
  }

  // The contents are unspecified.
  virtual absl::StatusOr<Buffer> Allocate(int64_t bytes) = 0;
  // Host memory from which the device can copy by itself.
  virtual absl::StatusOr<Buffer> AllocatePinned(int64_t bytes) {
    return Allocate(bytes);
  }

  // What `CreateStream` allocates for ops within `limits`.
  virtual int64_t StreamBytes(const OpLimits& limits) const = 0;
  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      const OpLimits& limits) = 0;
  // One that only takes turns with `other`, which this back end made, and so
  // can share its threads.
  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStreamBeside(
      const Stream& /*other*/, const OpLimits& limits) {
    return CreateStream(limits);
  }

  // Rearranges `shape.file_bytes()` bytes, as a checkpoint holds them and at
  // any alignment, into `shape.packed_bytes()` bytes at `to`. Both are host
  // memory, and it runs on the calling thread. A matrix may be packed in
  // pieces: the piece that starts at row r, a multiple of `kPackRows`, belongs
  // at r * shape.row_bytes(). A matrix starts on a multiple of 64 bytes.
  virtual void PackWeights(const MatrixShape& shape, const std::byte* from,
                           std::byte* to) const = 0;

  // Whether experts may be `ExpertWeights::kPlain`, and so be read straight
  // into their slots.
  virtual bool packs_in_place() const { return false; }

  // Whether it should be given experts with such weights. Only one that stands
  // in for another device declines any.
  virtual bool takes(WeightType /*type*/) const { return true; }
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_BACKEND_H_
