#include "kernels/testing/deferred_backend.h"

#include <glog/logging.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/testing/deferred_scheduler.h"
#include "kernels/testing/guarded_memory.h"

namespace amoeba {
namespace {

using deferred::kPoison;
using deferred::Queue;
using deferred::Scheduler;

class DeferredEvent final : public Event {
 public:
  DeferredEvent(Scheduler& scheduler, Queue& queue)
      : scheduler_(scheduler), queue_(queue), position_(queue.pushed) {}

  bool Done() override { return scheduler_.Poll(queue_, position_); }
  void Synchronize() override { scheduler_.Force(queue_, position_); }

 private:
  Scheduler& scheduler_;
  Queue& queue_;
  const int64_t position_;
};

// The memory of a back end that poses as a device.
struct Memories {
  explicit Memories(int64_t capacity) : device(capacity) {}

  GuardedMemory device;
  GuardedMemory pinned{int64_t{1} << 40};
  const GuardedMemory::Access pinned_is_open{&pinned};
};

class DeferredStream final : public Stream, private DeferredHandle {
 public:
  DeferredStream(Scheduler& scheduler, const Memories* memories,
                 std::unique_ptr<Stream> inner)
      : scheduler_(scheduler),
        memories_(memories),
        queue_(scheduler.AddQueue()),
        inner_(std::move(inner)) {}

  ~DeferredStream() override { scheduler_.Force(queue_, queue_.pushed); }

  void Upload(std::span<const std::byte> from, void* to) override {
    CheckOnDevice(to, std::ssize(from));
    Defer(&Stream::Upload, Keep(from), to);
  }

  void UploadPinned(std::span<const std::byte> from, void* to) override {
    CHECK(memories_ == nullptr ||
          memories_->pinned.Holds(from.data(), std::ssize(from)))
        << "a copy starts from memory that is not pinned";
    CheckOnDevice(to, std::ssize(from));
    Defer(&Stream::UploadPinned, from, to);
  }

  void Download(const void* from, std::span<std::byte> to) override {
    CheckOnDevice(from, std::ssize(to));
    std::ranges::fill(to, kPoison);
    Defer(&Stream::Download, from, to);
  }

  std::shared_ptr<Event> Record() override {
    return std::make_shared<DeferredEvent>(scheduler_, queue_);
  }

  void Wait(std::shared_ptr<Event> event) override {
    scheduler_.Push(queue_, [event] { event->Synchronize(); });
  }

  absl::Status Synchronize() override {
    scheduler_.Force(queue_, queue_.pushed);
    return inner_->Synchronize();
  }

  void* native_handle() override { return static_cast<DeferredHandle*>(this); }

  void Embed(const Matrix& table, std::span<const int32_t> tokens, float scale,
             Tensor<float> out) override {
    Defer(&Stream::Embed, table, Keep(tokens), scale, out);
  }

  void GatherRows(Tensor<const float> x, std::span<const int32_t> rows,
                  Tensor<float> out) override {
    Defer(&Stream::GatherRows, x, Keep(rows), out);
  }

  void CopyColumns(Tensor<const float> from, int from_col, Tensor<float> to,
                   int to_col, int count) override {
    Defer(&Stream::CopyColumns, from, from_col, to, to_col, count);
  }

  void Narrow(Tensor<const float> x, int block, Tensor<float> out) override {
    Defer(&Stream::Narrow, x, block, out);
  }

  void Widen(Tensor<const float> narrow, int block, Tensor<float> to,
             int to_col) override {
    Defer(&Stream::Widen, narrow, block, to, to_col);
  }

  void LayerNorm(Tensor<const float> x, const float* weight, const float* bias,
                 float epsilon, Tensor<float> out) override {
    Defer(&Stream::LayerNorm, x, weight, bias, epsilon, out);
  }

  void RmsNorm(Tensor<const float> x, const float* weight, float epsilon,
               Tensor<float> out) override {
    Defer(&Stream::RmsNorm, x, weight, epsilon, out);
  }

  void MatMul(Tensor<const float> x,
              std::span<const Projection> projections) override {
    Defer(&Stream::MatMul, x, Keep(projections));
  }

  void MatMulHeads(Tensor<const float> x, std::span<const Matrix> heads,
                   Tensor<float> out) override {
    Defer(&Stream::MatMulHeads, x, Keep(heads), out);
  }

  void Rope(const RopeParams& params, Tensor<const float> turns,
            Tensor<float> queries, Tensor<float> keys) override {
    Defer(&Stream::Rope, params, turns, queries, keys);
  }

  void StoreKv(Tensor<const float> keys, Tensor<const float> values,
               const SequenceBatch& batch, const KvPages& kv) override {
    Defer(&Stream::StoreKv, keys, values, KeepBatch(batch), kv);
  }

  void Attend(const AttentionParams& params, Tensor<const float> queries,
              const SequenceBatch& batch, const KvPages& kv,
              Tensor<float> out) override {
    AttentionParams kept = params;
    kept.buckets = Keep(params.buckets);
    Defer(&Stream::Attend, kept, queries, KeepBatch(batch), kv, out);
  }

  void Convolve(Tensor<const float> x, Tensor<const float> weights,
                const float* bias, const SequenceBatch& batch,
                std::span<const StateUpdate> states,
                Tensor<float> out) override {
    Defer(&Stream::Convolve, x, weights, bias, KeepBatch(batch), Keep(states),
          out);
  }

  void DeltaRule(const DeltaRuleParams& params, Tensor<const float> mixed,
                 Tensor<const float> time_steps, Tensor<const float> strengths,
                 const SequenceBatch& batch,
                 std::span<const StateUpdate> states,
                 Tensor<float> out) override {
    Defer(&Stream::DeltaRule, params, mixed, time_steps, strengths,
          KeepBatch(batch), Keep(states), out);
  }

  void Gate(GateKind kind, Tensor<const float> gates,
            Tensor<float> x) override {
    Defer(&Stream::Gate, kind, gates, x);
  }

  void Route(Tensor<const float> logits, const ExpertChoice& choice) override {
    CheckArgument(choice.experts);
    CheckArgument(choice.weights);
    Defer(&Stream::Route, logits, choice);
  }

  void Fill(float value, Tensor<float> x) override {
    Defer(&Stream::Fill, value, x);
  }

  void Cap(float limit, Tensor<float> x) override {
    Defer(&Stream::Cap, limit, x);
  }

  void StoreEntries(Tensor<const float> x, const SequenceBatch& batch,
                    const EntryPages& pages) override {
    Defer(&Stream::StoreEntries, x, KeepBatch(batch), pages);
  }

  void ChooseEntries(const IndexParams& params, Tensor<const float> queries,
                     const SequenceBatch& batch, const EntryPages& pages,
                     Tensor<int32_t> chosen) override {
    Defer(&Stream::ChooseEntries, params, queries, KeepBatch(batch), pages,
          chosen);
  }

  void AttendEntries(const EntryAttention& params, Tensor<const float> queries,
                     const SequenceBatch& first, const SequenceBatch& second,
                     Tensor<float> out) override {
    Defer(&Stream::AttendEntries, params, queries, KeepBatch(first),
          KeepBatch(second), out);
  }

  void Pool(const PoolParams& params, const SequenceBatch& batch,
            std::span<const StateUpdate> states) override {
    Defer(&Stream::Pool, params, KeepBatch(batch), Keep(states));
  }

  void ReadStreams(const StreamMix& mix, Tensor<float> out) override {
    Defer(&Stream::ReadStreams, mix, out);
  }

  void WriteStreams(const StreamMix& mix, Tensor<const float> delta) override {
    Defer(&Stream::WriteStreams, mix, delta);
  }

  void RunExperts(const Activation& activation, Tensor<const float> x,
                  std::span<const ExpertGroup> groups,
                  Tensor<float> out) override {
    const std::span<ExpertGroup> kept = Keep(groups);
    for (ExpertGroup& group : kept) {
      CheckArgument(group.weights.up.data != nullptr ? group.weights.up
                                                     : group.weights.down);
      group.in_rows = Keep(group.in_rows);
      group.out_rows = Keep(group.out_rows);
    }
    Defer(&Stream::RunExperts, activation, x, kept, out);
  }

  void RunChosenExperts(const Activation& activation, Tensor<const float> x,
                        const ExpertBank& bank, Tensor<const int32_t> choices,
                        Tensor<float> parts,
                        const std::optional<WeightedSum>& sum) override {
    Defer(&Stream::RunChosenExperts, activation, x, bank, choices, parts, sum);
  }

  void Combine(Tensor<const float> parts, std::span<const int32_t> rows,
               Tensor<const float> weights, float scale,
               Tensor<float> x) override {
    Defer(&Stream::Combine, parts, Keep(rows), weights, scale, x);
  }

  void AddScaled(Tensor<const float> delta, float scale,
                 Tensor<float> x) override {
    Defer(&Stream::AddScaled, delta, scale, x);
  }

  void Sample(Tensor<float> logits, float scale,
              std::span<const SampleRequest> requests,
              Tensor<SampleResult> results) override {
    const std::span<SampleRequest> kept = Keep(requests);
    for (SampleRequest& request : kept) {
      request.edits = Keep(request.edits);
      request.mask = Keep(request.mask);
    }
    Defer(&Stream::Sample, logits, scale, kept, results);
  }

 private:
  void Launch(std::function<void()> kernel) override {
    scheduler_.Push(queue_, std::move(kernel), /*may_run=*/false);
  }

  void CheckOnDevice(const void* data, int64_t bytes) const {
    CHECK(memories_ == nullptr || bytes == 0 ||
          memories_->device.Holds(data, bytes))
        << "an op was given memory that is not the device's";
  }

  template <typename T>
  void CheckArgument(const Tensor<T>& tensor) const {
    CheckOnDevice(tensor.data, tensor.bytes());
  }
  void CheckArgument(const Matrix& matrix) const {
    CheckOnDevice(matrix.data, matrix.shape.packed_bytes());
  }
  void CheckArgument(const auto& /*other*/) const {}

  // A copy that lasts until the next op to be deferred has run.
  template <typename T>
  std::span<T> Keep(std::span<const T> values) {
    auto copy = std::make_shared<std::vector<T>>(values.begin(), values.end());
    kept_.push_back(copy);
    return *copy;
  }

  SequenceBatch KeepBatch(SequenceBatch batch) {
    const std::span<SequenceRows> kept = Keep(batch);
    for (SequenceRows& sequence : kept) sequence.pages = Keep(sequence.pages);
    return kept;
  }

  template <typename Op, typename... Args>
  void Defer(Op op, Args... args) {
    (CheckArgument(args), ...);
    scheduler_.Push(queue_,
                    [this, op, args..., kept = std::exchange(kept_, {})] {
                      std::invoke(op, *inner_, args...);
                    });
  }

  Scheduler& scheduler_;
  const Memories* const memories_;  // Null unless it is a device's.
  Queue& queue_;
  const std::unique_ptr<Stream> inner_;
  std::vector<std::shared_ptr<void>> kept_;
};

class DeferredBackend final : public Backend {
 public:
  DeferredBackend(std::unique_ptr<Backend> inner, uint64_t seed,
                  std::unique_ptr<Memories> memories)
      : inner_(std::move(inner)),
        memories_(std::move(memories)),
        scheduler_(seed, memories_ ? &memories_->device : nullptr) {}

  std::optional<DeviceMemory> device_memory() const override {
    if (!memories_) return std::nullopt;
    return memories_->device.usage();
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    return Poisoned(&Memories::device, bytes);
  }

  absl::StatusOr<Buffer> AllocatePinned(int64_t bytes) override {
    return Poisoned(&Memories::pinned, bytes);
  }

  int64_t StreamBytes(const OpLimits& limits) const override {
    return inner_->StreamBytes(limits);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      const OpLimits& limits) override {
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream,
                          inner_->CreateStream(limits));
    return std::make_unique<DeferredStream>(scheduler_, memories_.get(),
                                            std::move(stream));
  }

  void PackWeights(const MatrixShape& shape, const std::byte* from,
                   std::byte* to) const override {
    inner_->PackWeights(shape, from, to);
  }

 private:
  absl::StatusOr<Buffer> Poisoned(GuardedMemory Memories::* kind,
                                  int64_t bytes) {
    ABSL_ASSIGN_OR_RETURN(Buffer buffer,
                          memories_ ? (*memories_.*kind).Allocate(bytes)
                                    : inner_->Allocate(bytes));
    scheduler_.Poison(buffer, bytes);
    return Buffer(
        buffer.release(),
        [this, bytes, deleter = buffer.get_deleter()](std::byte* data) {
          scheduler_.Free(Buffer(data, deleter), bytes);
        });
  }

  const std::unique_ptr<Backend> inner_;
  const std::unique_ptr<Memories> memories_;  // Null unless it is a device.
  Scheduler scheduler_;
};

}  // namespace

std::unique_ptr<Backend> MakeDeferredBackend(std::unique_ptr<Backend> inner,
                                             uint64_t seed) {
  return std::make_unique<DeferredBackend>(std::move(inner), seed, nullptr);
}

std::unique_ptr<Backend> MakeDeferredDevice(std::unique_ptr<Backend> inner,
                                            uint64_t seed, int64_t capacity) {
  return std::make_unique<DeferredBackend>(
      std::move(inner), seed, std::make_unique<Memories>(capacity));
}

}  // namespace amoeba
