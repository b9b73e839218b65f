#include "kernels/cuda/attention_runner.h"

#include <algorithm>

#include "kernels/cuda/row_kernels.h"
#include "kernels/row_ops.h"

namespace amoeba::cuda {
namespace {

// Together, these stay within what can be staged for a launch.
constexpr size_t kMaxTiles = 2048;
constexpr size_t kMaxPages = 1 << 16;

// Fewer would leave too few loads in flight.
constexpr int kLeastWarps = 4;

// Grids grow by this many splits at a time, so that a graph lasts longer.
constexpr int kSplitStep = 8;

}  // namespace

std::vector<AnyKernel> AttentionRunner::Kernels() {
  return {StoreKvKernel(),
          TransformKernel(),
          AttendKernel(1, KvType::kF16),
          AttendKernel(kMaxHeadDim, KvType::kF16),
          AttendKernel(1, KvType::kQ8),
          AttendKernel(kMaxHeadDim, KvType::kQ8),
          MergeKernel()};
}

// Enough to split one row of 64 heads over 128k keys.
int64_t AttentionRunner::ScratchBytes(const OpLimits& limits) {
  if (limits.head_dim == 0) return 0;
  return 64 * ((128 << 10) / kSplitKeys) * sizeof(float) *
         PartialFloats({.head_dim = limits.head_dim});
}

void AttentionRunner::FindSlots(const SequenceBatch& batch) {
  slots_.clear();
  for (const SequenceRows& sequence : batch) {
    for (int i = 0; i < sequence.rows; ++i) {
      const int position = sequence.first_position + i;
      slots_.push_back(sequence.pages[position / kPageTokens] * kPageTokens +
                       position % kPageTokens);
    }
  }
}

bool AttentionRunner::TryTransformAndStore(const HeadTransform& transform,
                                           Tensor<float> queries,
                                           Tensor<const float> keys,
                                           Tensor<const float> values,
                                           const SequenceBatch& batch,
                                           const KvPages& kv) {
  if (kv.latent_dim > 0 || kv.head_dim > kNormRunCols) return false;
  FindSlots(batch);
  TransformArgs args = {transform, queries, {keys, values, kv}};
  launcher_.Fill(args.store.slots, slots_);
  launcher_.Launch(TransformKernel(),
                   {keys.rows, (queries.cols + keys.cols) / kv.head_dim}, args);
  return true;
}

void AttentionRunner::StoreKv(Tensor<const float> keys,
                              Tensor<const float> values,
                              const SequenceBatch& batch, const KvPages& kv) {
  FindSlots(batch);
  const Kernel<StoreKvArgs> kernel = StoreKvKernel();
  InStagedRuns(keys.rows, sizeof(int32_t), [&](int first, int rows) {
    StoreKvArgs args = {keys.Rows(first, rows), {}, kv};
    if (kv.latent_dim == 0) args.values = values.Rows(first, rows);
    launcher_.Fill(args.slots, std::span(slots_).subspan(first, rows));
    launcher_.Launch(
        kernel, {rows, CeilDiv(kv.kv_heads * PaddedDim(kv), kernel.threads)},
        args);
  });
}

void AttentionRunner::Attend(const AttentionParams& params,
                             Tensor<const float> queries,
                             const SequenceBatch& batch, const KvPages& kv,
                             Tensor<float> out) {
  args_.shape.kv = kv;
  args_.shape.group = queries.cols / kv.head_dim / kv.kv_heads;
  args_.shape.sinks = params.sinks;
  args_.shape.out = out;
  args_.queries = queries;
  args_.score_scale = params.score_scale;
  args_.window = params.window;
  args_.chunked = params.chunked;
  args_.position_bias = params.position_bias;
  args_.reach = static_cast<int>(params.buckets.size() / 2);
  buckets_ = params.buckets;

  const auto warps_with = [&](int stages) {
    return (launcher_.device().max_shared_bytes - stages * StageBytes(kv)) /
           WarpQueryBytes(kv);
  };
  args_.stages = warps_with(2) >= 2 ? 2 : 1;
  tile_queries_ =
      std::min(warps_with(args_.stages), kMaxAttentionWarps) * kWarpQueries;

  pages_.clear();
  for (const SequenceRows& sequence : batch) AddSequence(params, sequence);
  Flush();
}

void AttentionRunner::AddSequence(const AttentionParams& params,
                                  const SequenceRows& sequence) {
  const KvPages& kv = args_.shape.kv;
  const int group = args_.shape.group;
  const auto seen = [&](int query) {
    return KeysSeen(params, sequence, sequence.first_position + query / group);
  };
  const int queries = sequence.rows * group;
  const int first_page = seen(0).first / kPageTokens;
  const std::span<const int32_t> pages = sequence.pages.subspan(
      first_page, seen(queries - 1).last / kPageTokens + 1 - first_page);
  if (pages_.size() + pages.size() > kMaxPages) {
    Flush();
    pages_.clear();
  }
  const int page_0 = static_cast<int>(pages_.size()) - first_page;
  pages_.insert(pages_.end(), pages.begin(), pages.end());

  const int tiles = CeilDiv(queries, tile_queries_);
  const bool fills_device =
      tiles * kv.kv_heads >= launcher_.device().multiprocessors;
  const int64_t room = std::ssize(scratch_) / int64_t{sizeof(float)};
  // The last tiles see the most keys, so they start first.
  for (int first = (tiles - 1) * tile_queries_; first >= 0;
       first -= tile_queries_) {
    const int count = std::min(tile_queries_, queries - first);
    AttentionTile tile = {.first_row = sequence.first_row,
                          .first_position = sequence.first_position,
                          .first_query = first,
                          .queries = count,
                          .first_key = seen(first).first,
                          .last_key = seen(first + count - 1).last,
                          .causal = sequence.keys == 0,
                          .page_0 = page_0};
    const int64_t floats =
        int64_t{kv.kv_heads} * count * tile.splits() * PartialFloats(kv);
    if (whole_tiles_.size() + split_tiles_.size() == kMaxTiles) Flush();
    if (fills_device || tile.splits() == 1 || floats > room) {
      whole_tiles_.push_back(tile);
      continue;
    }
    if (partial_floats_ + floats > room) Flush();
    tile.partial = static_cast<int32_t>(partial_floats_);
    partial_floats_ += floats;
    split_tiles_.push_back(tile);
  }
}

void AttentionRunner::Flush() {
  launcher_.Fill(args_.pages, pages_);
  args_.buckets = args_.position_bias ? launcher_.Stage(buckets_) : nullptr;
  LaunchTiles(whole_tiles_, nullptr);
  LaunchTiles(split_tiles_, reinterpret_cast<float*>(scratch_.data()));
  whole_tiles_.clear();
  split_tiles_.clear();
  partial_floats_ = 0;
}

void AttentionRunner::LaunchTiles(std::span<const AttentionTile> tiles,
                                  float* partials) {
  if (tiles.empty()) return;
  int queries = 0;
  int splits = 0;
  for (const AttentionTile& tile : tiles) {
    queries = std::max(queries, tile.queries);
    splits = std::max(splits, tile.splits());
  }
  const KvPages& kv = args_.shape.kv;
  const int warps = CeilDiv(queries, kWarpQueries);
  Kernel<AttendArgs> kernel = AttendKernel(kv.value_dim(), kv.type);
  kernel.threads = std::max(warps, kLeastWarps) * kWarpLanes;
  kernel.shared_bytes =
      args_.stages * StageBytes(kv) + warps * WarpQueryBytes(kv);

  const int count = static_cast<int>(tiles.size());
  args_.shape.partials = partials;
  launcher_.Fill(args_.shape.tiles, tiles);
  launcher_.Launch(kernel,
                   {count * ValueSlices(kv), kv.kv_heads,
                    partials ? RoundUp(splits, kSplitStep) : 1},
                   args_);
  if (partials == nullptr) return;
  launcher_.Launch(MergeKernel(), {count, kv.kv_heads, queries}, args_.shape);
}

}  // namespace amoeba::cuda
