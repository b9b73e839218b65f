#include "kernels/cuda/stream.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/token_mask.h"
#include "kernels/cuda/attention_runner.h"
#include "kernels/cuda/choice_kernels.h"
#include "kernels/cuda/entry_runner.h"
#include "kernels/cuda/products/products.h"
#include "kernels/cuda/recurrent_kernels.h"
#include "kernels/cuda/row_kernels.h"
#include "kernels/cuda/runtime/launcher.h"
#include "kernels/narrow_rows.h"

namespace amoeba::cuda {
namespace {

// The driver hands out large buffers in pages of this size.
constexpr int64_t kDevicePageBytes = 2 << 20;

// The rows of a sequence that one thread of `Convolve` takes, until there are
// this many slices.
constexpr int kConvolveRows = 16;
constexpr int kMaxConvolveSlices = 32;

constexpr int64_t kCounterBytes = kProductCounters * sizeof(int32_t);

// The ops take turns with it. The products' counters follow it.
int64_t ScratchBytes(const OpLimits& limits) {
  const int64_t edits = limits.vocab_size * int64_t{sizeof(LogitEdit)} +
                        TokenMaskBytes(limits.vocab_size);
  const int64_t most = std::max({Products::ScratchBytes(limits),
                                 AttentionRunner::ScratchBytes(limits), edits});
  return most == 0
             ? 0
             : RoundUp(most + kCounterBytes, kDevicePageBytes) - kCounterBytes;
}

absl::Status TooWide(std::string_view op, int head_dim, int most) {
  return absl::UnimplementedError(absl::StrCat(
      "the model's ", op, " has heads of ", head_dim, " values, and the CUDA ",
      "back end takes at most ", most, ". Use --device cpu."));
}

class CudaStream final : public Stream {
 public:
  CudaStream(Buffer scratch, const OpLimits& limits,
             std::unique_ptr<Launcher> launcher, LaunchTuner& tuner)
      : scratch_buffer_(std::move(scratch)),
        scratch_(scratch_buffer_.get(), ScratchBytes(limits)),
        launcher_(std::move(launcher)),
        products_(*launcher_, tuner, limits, scratch_.data(), counters()),
        attention_(*launcher_, scratch_),
        entries_(*launcher_, scratch_) {
    if (!scratch_.empty())
      launcher_->Upload(std::vector<std::byte>(kCounterBytes), counters());
  }

  void Upload(std::span<const std::byte> from, void* to) override {
    launcher_->Upload(from, to);
  }
  void UploadPinned(std::span<const std::byte> from, void* to) override {
    launcher_->queue().CopyToDevice(from, to);
  }
  void Download(const void* from, std::span<std::byte> to) override {
    launcher_->Download(from, to);
  }
  std::shared_ptr<Event> Record() override { return launcher_->Record(); }
  void Wait(std::shared_ptr<Event> event) override { launcher_->Wait(*event); }
  absl::Status Synchronize() override {
    status_.Update(launcher_->Synchronize());
    return status_;
  }
  void* native_handle() override { return launcher_->native_handle(); }
  void ExpectRepeats(bool likely) override { launcher_->ExpectRepeats(likely); }
  void Tune(const std::byte* ballast, int64_t bytes) override {
    launcher_->ExpectRepeats(false);
    products_.Tune(std::span(ballast, bytes));
  }

  void Embed(const Matrix& table, std::span<const int32_t> tokens, float scale,
             Tensor<float> out) override {
    products_.Embed(table, tokens, scale, out);
  }
  void MatMul(Tensor<const float> x,
              std::span<const Projection> projections) override {
    products_.MatMul(x, projections);
  }
  void MatMulHeads(Tensor<const float> x, std::span<const Matrix> heads,
                   Tensor<float> out) override {
    products_.MatMulHeads(x, heads, out);
  }
  void RunExperts(const Activation& activation, Tensor<const float> x,
                  std::span<const ExpertGroup> groups,
                  Tensor<float> out) override {
    products_.RunExperts(activation, x, groups, out);
  }
  void RunChosenExperts(const Activation& activation, Tensor<const float> x,
                        const ExpertBank& bank, Tensor<const int32_t> choices,
                        Tensor<float> parts,
                        const std::optional<WeightedSum>& sum) override {
    if (products_.RunChosenExperts(activation, x, bank, choices, parts, sum) ||
        !sum)
      return;
    std::vector<int32_t> in_order(choices.size());
    std::iota(in_order.begin(), in_order.end(), 0);
    Combine(parts, in_order, sum->weights, sum->scale, sum->x);
  }
  void MatMulAdd(Tensor<const float> x, const Projection& projection,
                 float scale, Tensor<float> sums) override {
    products_.MatMulAdd(x, projection, scale, sums);
  }

  void NormMatMul(Tensor<const float> x, const RmsWeights& norm,
                  Tensor<float> normed,
                  std::span<const Projection> projections) override {
    if (products_.TryNormMatMul(x, norm, normed, projections, nullptr)) return;
    Stream::NormMatMul(x, norm, normed, projections);
  }

  void NormRoute(Tensor<const float> x, const RmsWeights& norm,
                 Tensor<float> normed, const Projection& router,
                 const ExpertChoice& choice) override {
    if (products_.TryNormMatMul(x, norm, normed, {&router, 1}, &choice)) return;
    Stream::NormRoute(x, norm, normed, router, choice);
  }

  void TransformAndStore(const HeadTransform& transform, Tensor<float> queries,
                         Tensor<float> keys, Tensor<const float> values,
                         const SequenceBatch& batch,
                         const KvPages& kv) override {
    if (attention_.TryTransformAndStore(transform, queries, keys, values, batch,
                                        kv))
      return;
    Stream::TransformAndStore(transform, queries, keys, values, batch, kv);
  }

  void GatherRows(Tensor<const float> x, std::span<const int32_t> rows,
                  Tensor<float> out) override {
    InStagedRuns(out.rows, sizeof(int32_t), [&](int first, int count) {
      GatherRowsArgs args = {x, out.Rows(first, count)};
      launcher_->Fill(args.rows, rows.subspan(first, count));
      launcher_->Launch(GatherRowsKernel(), RowGrid(count, out.cols), args);
    });
  }

  void CopyColumns(Tensor<const float> from, int from_col, Tensor<float> to,
                   int to_col, int count) override {
    if (count == 0) return;
    launcher_->Launch(CopyColumnsKernel(), RowGrid(from.rows, count),
                      {from, from_col, to, to_col, count});
  }

  void Narrow(Tensor<const float> x, int block, Tensor<float> out) override {
    launcher_->Launch(NarrowKernel(), {x.rows, x.cols / block},
                      {x, block, out});
  }

  void Widen(Tensor<const float> narrow, int block, Tensor<float> to,
             int to_col) override {
    const int count = narrow.cols / NarrowCols(block, block) * block;
    launcher_->Launch(WidenKernel(), RowGrid(to.rows, count),
                      {narrow, block, to, to_col, count});
  }

  void RmsNorm(Tensor<const float> x, const float* weight, float epsilon,
               Tensor<float> out) override {
    launcher_->Launch(NormKernel(x.cols), {x.rows},
                      {x, weight, nullptr, /*centered=*/false, epsilon, out});
  }

  void LayerNorm(Tensor<const float> x, const float* weight, const float* bias,
                 float epsilon, Tensor<float> out) override {
    launcher_->Launch(NormKernel(x.cols), {x.rows},
                      {x, weight, bias, /*centered=*/true, epsilon, out});
  }

  void Rope(const RopeParams& params, Tensor<const float> turns,
            Tensor<float> queries, Tensor<float> keys) override {
    const int heads = (queries.cols + keys.cols) / params.head_dim;
    launcher_->Launch(RopeKernel(), RowGrid(turns.rows, heads * turns.cols / 2),
                      {params, turns, queries, keys});
  }

  void StoreKv(Tensor<const float> keys, Tensor<const float> values,
               const SequenceBatch& batch, const KvPages& kv) override {
    attention_.StoreKv(keys, values, batch, kv);
  }

  void Attend(const AttentionParams& params, Tensor<const float> queries,
              const SequenceBatch& batch, const KvPages& kv,
              Tensor<float> out) override {
    attention_.Attend(params, queries, batch, kv, out);
  }

  void Convolve(Tensor<const float> x, Tensor<const float> weights,
                const float* bias, const SequenceBatch& batch,
                std::span<const StateUpdate> states,
                Tensor<float> out) override {
    const Kernel<ConvolveArgs> kernel = ConvolveKernel();
    const std::span<const StateRows> sequences = PairUp(batch, states);
    const int rows = std::ranges::max(batch, {}, &SequenceRows::rows).rows;
    const int slices =
        std::min(CeilDiv(rows, kConvolveRows), kMaxConvolveSlices);
    InStagedRuns(batch.size(), sizeof(StateRows), [&](int first, int count) {
      ConvolveArgs args = {x, weights, bias, out};
      launcher_->Fill(args.sequences, sequences.subspan(first, count));
      launcher_->Launch(kernel,
                        {count, CeilDiv(x.cols, kernel.threads), slices}, args);
    });
  }

  void DeltaRule(const DeltaRuleParams& params, Tensor<const float> mixed,
                 Tensor<const float> time_steps, Tensor<const float> strengths,
                 const SequenceBatch& batch,
                 std::span<const StateUpdate> states,
                 Tensor<float> out) override {
    if (params.key_dim > kMaxDeltaRuleKeyDim) {
      return status_.Update(
          TooWide("linear attention", params.key_dim, kMaxDeltaRuleKeyDim));
    }
    const std::span<const StateRows> heads = PairUp(batch, states);
    const int each = params.value_heads;
    InStagedRuns(
        batch.size(), each * sizeof(StateRows), [&](int first, int count) {
          DeltaRuleArgs args = {params, mixed, time_steps, strengths, out};
          launcher_->Fill(args.heads,
                          heads.subspan(first * each, count * each));
          launcher_->Launch(
              DeltaRuleKernel(params.key_dim, params.steps_by_key),
              {count * each, CeilDiv(params.value_dim, kDeltaRuleColumns)},
              args);
        });
  }

  void Gate(GateKind kind, Tensor<const float> gates,
            Tensor<float> x) override {
    launcher_->Launch(GateKernel(), RowGrid(x.rows, x.cols), {kind, gates, x});
  }

  void Fill(float value, Tensor<float> x) override {
    launcher_->Launch(FillKernel(), RowGrid(x.rows, x.cols), {value, x});
  }

  void Cap(float limit, Tensor<float> x) override {
    launcher_->Launch(CapKernel(), RowGrid(x.rows, x.cols), {limit, x});
  }

  void StoreEntries(Tensor<const float> x, const SequenceBatch& batch,
                    const EntryPages& pages) override {
    status_.Update(entries_.Store(x, batch, pages));
  }

  void ChooseEntries(const IndexParams& params, Tensor<const float> queries,
                     const SequenceBatch& batch, const EntryPages& pages,
                     Tensor<int32_t> chosen) override {
    status_.Update(entries_.Choose(params, queries, batch, pages, chosen));
  }

  // After a failure, the lists of entries may hold anything.
  void AttendEntries(const EntryAttention& params, Tensor<const float> queries,
                     const SequenceBatch& first, const SequenceBatch& second,
                     Tensor<float> out) override {
    if (status_.ok())
      status_ = entries_.Attend(params, queries, first, second, out);
  }

  void Pool(const PoolParams& params, const SequenceBatch& batch,
            std::span<const StateUpdate> states) override {
    const Kernel<PoolArgs> kernel = PoolKernel();
    const std::span<const StateRows> sequences = PairUp(batch, states);
    InStagedRuns(batch.size(), sizeof(StateRows), [&](int first, int count) {
      PoolArgs args = {params};
      launcher_->Fill(args.sequences, sequences.subspan(first, count));
      launcher_->Launch(
          kernel, {count, CeilDiv(params.out.cols, kernel.threads)}, args);
    });
  }

  void ReadStreams(const StreamMix& mix, Tensor<float> out) override {
    launcher_->Launch(ReadStreamsKernel(), RowGrid(out.rows, out.cols),
                      {mix, out});
  }

  void WriteStreams(const StreamMix& mix, Tensor<const float> delta) override {
    launcher_->Launch(WriteStreamsKernel(), RowGrid(delta.rows, delta.cols),
                      {mix, delta});
  }

  void Route(Tensor<const float> logits, const ExpertChoice& choice) override {
    launcher_->Launch(RouteKernel(), {logits.rows}, {logits, choice});
  }

  void Combine(Tensor<const float> parts, std::span<const int32_t> rows,
               Tensor<const float> weights, float scale,
               Tensor<float> x) override {
    const int each = weights.cols;
    InStagedRuns(x.rows, each * sizeof(int32_t), [&](int first, int count) {
      CombineArgs args = {
          parts, {weights.Rows(first, count), scale, x.Rows(first, count)}};
      launcher_->Fill(args.rows, rows.subspan(first * each, count * each));
      launcher_->Launch(CombineKernel(), RowGrid(count, x.cols), args);
    });
  }

  void AddScaled(Tensor<const float> delta, float scale,
                 Tensor<float> x) override {
    launcher_->Launch(AddScaledKernel(), RowGrid(x.rows, x.cols),
                      {delta, scale, x});
  }

  // Each launch takes as many rows as the scratch can hold the edits of.
  void Sample(Tensor<float> logits, float scale,
              std::span<const SampleRequest> requests,
              Tensor<SampleResult> results) override {
    // Where `bytes` will be on the device.
    const auto stage = [&](std::span<const std::byte> bytes) {
      staged_.insert(staged_.end(), bytes.begin(), bytes.end());
      return bytes.empty() ? nullptr
                           : scratch_.data() + staged_.size() - bytes.size();
    };
    for (int first = 0; first < logits.rows; first += sample_rows_.size()) {
      sample_rows_.clear();
      staged_.clear();
      for (const SampleRequest& from : requests.subspan(first)) {
        if (!sample_rows_.empty() && !CanJoinLaunch(from)) break;
        SampleRow to = {
            reinterpret_cast<LogitEdit*>(stage(std::as_bytes(from.edits))),
            reinterpret_cast<uint8_t*>(stage(std::as_bytes(from.mask))),
            static_cast<int32_t>(from.edits.size()),
            from.uniform,
            from.forced_token,
            from.logprobs};
        AMOEBA_SAMPLING_FILTERS(AMOEBA_COPY_PARAM)
        sample_rows_.push_back(to);
      }
      const int count = static_cast<int>(sample_rows_.size());
      if (!staged_.empty()) {
        launcher_->ExpectRepeats(false);  // Their size keeps changing.
        launcher_->Upload(staged_, scratch_.data());
      }
      SampleArgs args = {logits.Rows(first, count), scale, results.Row(first)};
      launcher_->Fill(args.rows, sample_rows_);
      launcher_->Launch(SampleKernel(logits.cols), {count}, args);
    }
  }

 private:
  int32_t* counters() const {
    return reinterpret_cast<int32_t*>(scratch_.data() + scratch_.size());
  }

  // Gives each sequence an equal run of `states`.
  std::span<const StateRows> PairUp(const SequenceBatch& batch,
                                    std::span<const StateUpdate> states) {
    state_rows_.clear();
    for (size_t i = 0; i < states.size(); ++i) {
      const SequenceRows& sequence = batch[i / (states.size() / batch.size())];
      state_rows_.push_back({states[i], sequence.first_row, sequence.rows,
                             sequence.first_position});
    }
    return state_rows_;
  }

  bool CanJoinLaunch(const SampleRequest& request) const {
    return staged_.size() + request.edits.size_bytes() + request.mask.size() <=
               scratch_.size() &&
           (sample_rows_.size() + 1) * sizeof(SampleRow) <=
               Launcher::kMaxStagedBytes;
  }

  const Buffer scratch_buffer_;  // Outlasts the launcher's queue.
  const std::span<std::byte> scratch_;
  const std::unique_ptr<Launcher> launcher_;
  Products products_;
  AttentionRunner attention_;
  EntryRunner entries_;
  absl::Status status_;

  std::vector<StateRows> state_rows_;
  std::vector<SampleRow> sample_rows_;
  std::vector<std::byte> staged_;  // The edits and masks of a launch.
};

}  // namespace

std::vector<AnyKernel> StreamKernels() {
  std::vector<AnyKernel> kernels = {CopyWordsKernel(),
                                    GatherRowsKernel(),
                                    CopyColumnsKernel(),
                                    NarrowKernel(),
                                    WidenKernel(),
                                    NormKernel(1),
                                    RopeKernel(),
                                    GateKernel(),
                                    CombineKernel(),
                                    AddScaledKernel(),
                                    ConvolveKernel(),
                                    DeltaRuleKernel(1, false),
                                    DeltaRuleKernel(1, true),
                                    DeltaRuleKernel(kMaxDeltaRuleKeyDim, false),
                                    DeltaRuleKernel(kMaxDeltaRuleKeyDim, true),
                                    PoolKernel(),
                                    FillKernel(),
                                    CapKernel(),
                                    ReadStreamsKernel(),
                                    WriteStreamsKernel(),
                                    RouteKernel(),
                                    SampleKernel(1)};
  std::ranges::copy(AttentionRunner::Kernels(), std::back_inserter(kernels));
  std::ranges::copy(EntryRunner::Kernels(), std::back_inserter(kernels));
  std::ranges::copy(Products::Kernels(), std::back_inserter(kernels));
  return kernels;
}

int64_t StreamDeviceBytes(const OpLimits& limits) {
  const int64_t scratch = ScratchBytes(limits);
  return scratch == 0 ? 0 : scratch + kCounterBytes + Launcher::kDeviceBytes;
}

absl::StatusOr<std::unique_ptr<Stream>> MakeStream(Gpu& gpu, LaunchTuner& tuner,
                                                   const OpLimits& limits) {
  if (limits.head_dim > kMaxHeadDim) {
    return TooWide("attention", limits.head_dim, kMaxHeadDim);
  }
  const bool computes = ScratchBytes(limits) > 0;
  Buffer scratch;
  if (computes) {
    ABSL_ASSIGN_OR_RETURN(scratch,
                          gpu.Allocate(ScratchBytes(limits) + kCounterBytes));
  }
  ABSL_ASSIGN_OR_RETURN(
      auto launcher, Launcher::Create(gpu, computes ? CopyWordsKernel()
                                                    : Kernel<CopyWordsArgs>()));
  return std::make_unique<CudaStream>(std::move(scratch), limits,
                                      std::move(launcher), tuner);
}

}  // namespace amoeba::cuda
