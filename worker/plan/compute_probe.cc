#include "worker/plan/compute_probe.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"

namespace amoeba {
namespace {

constexpr auto kTimePerOp = std::chrono::milliseconds(80);

constexpr int64_t kLeastBytes = 256 << 20;
constexpr int64_t kBytesPerThread = 8 << 20;
// In any type and field it is a number whose products are not denormal, which
// some processors are slow with.
constexpr std::byte kWeightByte{0x5C};

constexpr int kBlock = 256;  // A whole number of any type's blocks.
constexpr int kMostHidden = 4096;
constexpr int kMostWidth = 1536;
constexpr int kMostChosen = 8;
// A few rows would measure memory again, and more than these gain nothing.
constexpr int kLeastRows = 16;
constexpr int kMostRows = 64;
constexpr int kMostHeads = 128;
constexpr int kKeys = 512;

// The median, since one stall would spoil the mean of so short a time.
double SecondsPerCall(absl::FunctionRef<void()> call) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point end = Clock::now() + kTimePerOp;
  std::vector<std::chrono::duration<double>> times;
  while (times.size() < 3 || Clock::now() < end) {
    const Clock::time_point start = Clock::now();
    call();
    times.emplace_back(Clock::now() - start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2].count();
}

AttentionShape WidestAttention(const ModelSpec& spec) {
  AttentionShape shape(std::ranges::max(
      spec.layers, {},
      [](const LayerSpec& layer) { return AttentionShape(layer).heads; }));
  // A model may have recurrent layers only.
  shape.head_dim = std::max(shape.head_dim, 32);
  shape.kv_heads = std::clamp(shape.kv_heads, 1, kMostHeads);
  shape.heads =
      std::clamp(shape.heads, 1, kMostHeads) / shape.kv_heads * shape.kv_heads;
  return shape;
}

}  // namespace

ComputeProbe::ComputeProbe(const ModelSpec& spec, int step_tokens)
    : attention_(WidestAttention(spec)),
      hidden_(RoundUp(std::min(spec.hidden, kMostHidden), kBlock)),
      width_(kMostWidth),
      expert_rows_(kMostRows),
      counting_(kMostRows * kMostChosen) {
  for (const LayerSpec& layer : spec.layers) {
    const FfnSpec& ffn = layer.ffn;
    if (ffn.experts.empty()) continue;
    activation_ = ffn.activation;
    width_ =
        RoundUp(std::min(ffn.experts[0].up.shape.rows, kMostWidth), kBlock);
    chosen_ = std::min(ffn.experts_per_token, kMostChosen);
    expert_rows_ = static_cast<int>(
        std::clamp<double>(1.0 * step_tokens * ffn.experts_per_token /
                               ExpertsInUse(ffn, step_tokens),
                           kLeastRows, kMostRows));
  }
  std::iota(counting_.begin(), counting_.end(), 0);
}

absl::StatusOr<ComputeProbe> ComputeProbe::Create(const ModelSpec& spec,
                                                  Backend& backend, int threads,
                                                  int step_tokens) {
  ComputeProbe probe(spec, step_tokens);
  const AttentionShape& attention = probe.attention_;
  const int64_t bytes =
      std::max({kLeastBytes, threads * kBytesPerThread,
                static_cast<int64_t>(kKeys * attention.bytes())});
  ABSL_ASSIGN_OR_RETURN(probe.weights_, backend.Allocate(bytes));
  probe.bytes_ = bytes;
  std::fill_n(probe.weights_.get(), bytes, kWeightByte);
  const OpLimits limits = {
      .rows = kMostRows,
      .cols = std::max(probe.hidden_, attention.heads * attention.head_dim),
      .expert_rows = kMostRows * kMostChosen,
      .expert_width = probe.width_,
      .head_dim = attention.head_dim};
  probe.in_.assign(int64_t{limits.rows} * limits.cols, 1e-3f);
  probe.out_.resize(int64_t{limits.expert_rows} * limits.cols);
  ABSL_ASSIGN_OR_RETURN(probe.stream_, backend.CreateStream(limits));
  return probe;
}

std::byte* ComputeProbe::Take(int64_t bytes) {
  if (taken_ + bytes > bytes_) taken_ = 0;
  std::byte* data = weights_.get() + taken_;
  taken_ += RoundUp(bytes, 256);
  return data;
}

OpRate ComputeProbe::Products(WeightType type) {
  const MatrixShape up = {type, width_, hidden_};
  const MatrixShape down = {type, hidden_, width_};
  const auto matrices_per_second = [&](int experts, int rows) {
    std::vector<ExpertGroup> groups(experts);
    const std::span<const int32_t> counting = counting_;
    return 3 * experts / SecondsPerCall([&] {
             for (int i = 0; i < experts; ++i) {
               groups[i] = {{{up, Take(up.packed_bytes())},
                             {up, Take(up.packed_bytes())},
                             {down, Take(down.packed_bytes())}},
                            counting.first(rows),
                            counting.subspan(i * rows, rows)};
             }
             stream_->RunExperts(activation_, {in_.data(), rows, hidden_},
                                 groups,
                                 {out_.data(), experts * rows, hidden_});
           });
  };
  return {
      matrices_per_second(chosen_, 1) * static_cast<double>(up.file_bytes()),
      matrices_per_second(std::min(chosen_, 2), expert_rows_) * expert_rows_ *
          width_ * hidden_};
}

OpRate ComputeProbe::Attention() {
  const AttentionShape& shape = attention_;
  const auto page_bytes = static_cast<int64_t>(kPageTokens * shape.bytes());
  const auto keys_per_second = [&](int rows) {
    const SequenceRows sequence = {
        .rows = rows,
        .pages = std::span(counting_).first(kKeys / kPageTokens),
        .keys = kKeys};
    return rows * kKeys / SecondsPerCall([&] {
             const KvPages kv = {Take(page_bytes * kKeys / kPageTokens),
                                 page_bytes, shape.kv_heads, shape.head_dim,
                                 shape.latent_dim};
             stream_->Attend({},
                             {in_.data(), rows, shape.heads * shape.head_dim},
                             {&sequence, 1}, kv,
                             {out_.data(), rows, shape.heads * kv.value_dim()});
           });
  };
  return {keys_per_second(1) * shape.bytes(),
          keys_per_second(kMostRows) * shape.multiply_adds()};
}

}  // namespace amoeba
