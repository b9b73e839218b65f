#include "kernels/testing/deferred_backend.h"

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <mutex>
#include <random>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"

namespace amoeba {
namespace {

constexpr std::byte kPoison{0xff};

// The chance, chosen by the seed, that a call runs ops that nothing has forced.
constexpr std::array kEagerness = {0.0, 0.05, 0.5};
// The same for `Event::Done`, since a loop that polls it must end.
constexpr double kPollEagerness = 0.25;

struct Queue {
  std::deque<std::function<void()>> ops;  // Those that have yet to start.
  int64_t finished = 0;
  int64_t pushed = 0;
};

// Decides when the ops of every stream run. Safe to use from any thread.
class Scheduler {
 public:
  explicit Scheduler(uint64_t seed)
      : eagerness_(kEagerness[seed % kEagerness.size()]), random_(seed) {}

  // The queue lasts as long as the scheduler, since events outlive streams.
  Queue& AddQueue() {
    const std::lock_guard lock(mutex_);
    return queues_.emplace_back();
  }

  void Push(Queue& queue, std::function<void()> op) {
    const std::lock_guard lock(mutex_);
    queue.ops.push_back(std::move(op));
    ++queue.pushed;
    MaybeRunEarly();
  }

  void Force(Queue& queue, int64_t position) {
    const std::lock_guard lock(mutex_);
    MaybeRunEarly();
    RunUntil(queue, position);
  }

  bool Poll(Queue& queue, int64_t position) {
    const std::lock_guard lock(mutex_);
    if (Chance(kPollEagerness)) RunSome(queue);
    return queue.finished >= position;
  }

  // Keeps the memory while any op is queued, so that one that still uses it
  // gets NaN rather than a crash or another buffer's plausible values.
  void Free(Buffer buffer, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    std::fill_n(buffer.get(), bytes, kPoison);
    freed_.push_back(std::move(buffer));
    if (std::ranges::all_of(queues_,
                            [](const Queue& q) { return q.ops.empty(); })) {
      freed_.clear();
    }
  }

 private:
  bool Chance(double p) { return std::bernoulli_distribution(p)(random_); }

  void MaybeRunEarly() {
    // Inside an op, which is waiting, its own queue must not move on.
    if (depth_ == 0 && Chance(eagerness_)) {
      RunSome(queues_[random_() % queues_.size()]);
    }
  }

  void RunSome(Queue& queue) {
    const auto count = static_cast<int64_t>(random_() % (queue.ops.size() + 1));
    RunUntil(queue, queue.finished + count);
  }

  void RunUntil(Queue& queue, int64_t position) {
    ++depth_;
    for (; queue.finished < position; ++queue.finished) {
      const std::function<void()> op = std::move(queue.ops.front());
      queue.ops.pop_front();
      op();
    }
    --depth_;
  }

  const double eagerness_;
  std::recursive_mutex mutex_;  // An op that waits forces another queue.
  std::mt19937_64 random_;
  std::deque<Queue> queues_;
  std::vector<Buffer> freed_;
  int depth_ = 0;
};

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

class DeferredStream final : public Stream {
 public:
  DeferredStream(Scheduler& scheduler, std::unique_ptr<Stream> inner)
      : scheduler_(scheduler),
        queue_(scheduler.AddQueue()),
        inner_(std::move(inner)) {}

  ~DeferredStream() override { scheduler_.Force(queue_, queue_.pushed); }

  void Upload(std::span<const std::byte> from, void* to) override {
    Defer(&Stream::Upload, Keep(from), to);
  }

  void UploadPinned(std::span<const std::byte> from, void* to) override {
    Defer(&Stream::UploadPinned, from, to);
  }

  void Download(const void* from, std::span<std::byte> to) override {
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
                const SequenceBatch& batch, std::span<float* const> states,
                Tensor<float> out) override {
    Defer(&Stream::Convolve, x, weights, KeepBatch(batch), Keep(states), out);
  }

  void DeltaRule(const DeltaRuleParams& params, Tensor<const float> mixed,
                 Tensor<const float> time_steps, Tensor<const float> strengths,
                 const SequenceBatch& batch, std::span<float* const> states,
                 Tensor<float> out) override {
    Defer(&Stream::DeltaRule, params, mixed, time_steps, strengths,
          KeepBatch(batch), Keep(states), out);
  }

  void Gate(GateKind kind, Tensor<const float> gates,
            Tensor<float> x) override {
    Defer(&Stream::Gate, kind, gates, x);
  }

  void Route(const RoutingRule& rule, const float* choice_bias,
             Tensor<const float> logits, Tensor<int32_t> experts,
             Tensor<float> weights) override {
    Defer(&Stream::Route, rule, choice_bias, logits, experts, weights);
  }

  void RunExperts(const Activation& activation, Tensor<const float> x,
                  std::span<const ExpertGroup> groups,
                  Tensor<float> out) override {
    const std::span<ExpertGroup> kept = Keep(groups);
    for (ExpertGroup& group : kept) {
      group.in_rows = Keep(group.in_rows);
      group.out_rows = Keep(group.out_rows);
    }
    Defer(&Stream::RunExperts, activation, x, kept, out);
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
    for (SampleRequest& request : kept) request.edits = Keep(request.edits);
    Defer(&Stream::Sample, logits, scale, kept, results);
  }

 private:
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
    scheduler_.Push(queue_,
                    [this, op, args..., kept = std::exchange(kept_, {})] {
                      std::invoke(op, *inner_, args...);
                    });
  }

  Scheduler& scheduler_;
  Queue& queue_;
  const std::unique_ptr<Stream> inner_;
  std::vector<std::shared_ptr<void>> kept_;
};

class DeferredBackend final : public Backend {
 public:
  DeferredBackend(std::unique_ptr<Backend> inner, uint64_t seed)
      : inner_(std::move(inner)), scheduler_(seed) {}

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    ABSL_ASSIGN_OR_RETURN(Buffer buffer, inner_->Allocate(bytes));
    std::fill_n(buffer.get(), bytes, kPoison);
    return Buffer(
        buffer.release(),
        [this, bytes, deleter = buffer.get_deleter()](std::byte* data) {
          scheduler_.Free(Buffer(data, deleter), bytes);
        });
  }

  int64_t StreamBytes(const OpLimits& limits) const override {
    return inner_->StreamBytes(limits);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      const OpLimits& limits) override {
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream,
                          inner_->CreateStream(limits));
    return std::make_unique<DeferredStream>(scheduler_, std::move(stream));
  }

  void PackWeights(const MatrixShape& shape, const std::byte* from,
                   std::byte* to) const override {
    inner_->PackWeights(shape, from, to);
  }

 private:
  const std::unique_ptr<Backend> inner_;
  Scheduler scheduler_;
};

}  // namespace

std::unique_ptr<Backend> MakeDeferredBackend(std::unique_ptr<Backend> inner,
                                             uint64_t seed) {
  return std::make_unique<DeferredBackend>(std::move(inner), seed);
}

}  // namespace amoeba
