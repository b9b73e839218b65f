// Paged attention. A page is [keys, values][KV head][position][padded head] of
// halves. In a quantised page these are int8s, and each head's are followed by
// their scales as [position][block]. A latent page has only the keys.
//
// A query is one head of one row. The queries of a sequence that share a KV
// head are numbered by row and then by head, and a block takes a tile of them,
// so that they share its loads.
//
// Keys are cut into splits at fixed positions. A query's result for each split
// starts from nothing, and those results are folded in order. One block may do
// all that, or each split may have a block and `MergeKernel` do the folding:
// the bits are the same.
#ifndef AMOEBA_KERNELS_CUDA_ATTENTION_KERNELS_H_
#define AMOEBA_KERNELS_CUDA_ATTENTION_KERNELS_H_

#include <cstdint>

#include "base/round.h"
#include "base/tensor.h"
#include "kernels/cuda/kernel.h"
#include "kernels/op_types.h"

namespace amoeba::cuda {

inline constexpr int kSplitKeys = 8 * kPageTokens;
inline constexpr int kWarpQueries = 8;
inline constexpr int kMaxAttentionWarps = 8;
inline constexpr int kMaxHeadDim = 576;  // For shared memory's sake.

// Registers hold the sums of this many values. Wider heads take several blocks.
inline constexpr int kSliceValues = 256;
constexpr int ValueSlices(const KvPages& kv) {
  return CeilDiv(kv.value_dim(), kSliceValues);
}

constexpr int PaddedDim(const KvPages& kv) { return RoundUp(kv.head_dim, 32); }

// Shared memory holds one page of a KV head for each stage, and then each
// warp's queries. A spare 16 bytes put neighbouring rows in different banks.
constexpr int StageRowHalves(const KvPages& kv) { return PaddedDim(kv) + 8; }
constexpr int StageBytes(const KvPages& kv) {
  return (kv.latent_dim > 0 ? 1 : 2) * kPageTokens * StageRowHalves(kv) * 2;
}
constexpr int WarpQueryBytes(const KvPages& kv) {
  return kWarpQueries * PaddedDim(kv) * 4;
}

// A query's result for a split: the weighted values, the largest score and the
// sum of the weights.
constexpr int PartialFloats(const KvPages& kv) { return kv.value_dim() + 2; }

// The grid is [row][run of a block's worth of all heads' padded values].
struct StoreKvArgs {
  Tensor<const float> keys;
  Tensor<const float> values;
  KvPages kv;
  List<int32_t, 128> slots;  // By row: page * kPageTokens + place in the page.
};
Kernel<StoreKvArgs> StoreKvKernel();

// The grid is [row][KV head, and then query head]. The pages are not latent,
// and a head has at most `kNormRunCols` values.
struct TransformArgs {
  HeadTransform transform;
  Tensor<float> queries;
  StoreKvArgs store;
};
Kernel<TransformArgs> TransformKernel();

struct AttentionTile {
  constexpr int first_split() const { return first_key / kSplitKeys; }
  constexpr int splits() const {
    return last_key / kSplitKeys - first_split() + 1;
  }

  int32_t first_row;       // Of the sequence.
  int32_t first_position;  // Of the sequence.
  int32_t first_query;
  int32_t queries;
  // The keys that any of the queries sees.
  int32_t first_key;
  int32_t last_key;
  bool causal;      // Or else each query sees them all.
  int32_t page_0;   // Where in `pages` the sequence's first would be.
  int32_t partial;  // Where in `partials` its [KV head][query][split] start.
};

// What attending and merging both need.
struct AttentionShape {
  KvPages kv;
  int group;  // Query heads for each KV head.
  const float* sinks;
  float* partials;  // Null if each block takes all splits of its tile.
  Tensor<float> out;
  List<AttentionTile, 8> tiles;
};

// The grid is [tile and slice][KV head][split, if there are `partials`]. A
// block has any number of warps that covers its tile.
struct AttendArgs {
  AttentionShape shape;
  Tensor<const float> queries;
  float score_scale;
  int window;
  bool chunked;
  const float* position_bias;
  const int32_t* buckets;  // From -reach to reach.
  int reach;
  int stages;  // With two, a page loads while the one before it is in use.
  List<int32_t, 512> pages;
};
Kernel<AttendArgs> AttendKernel(int value_dim, KvType type);

// The grid is [tile][KV head][query].
Kernel<AttentionShape> MergeKernel();

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_ATTENTION_KERNELS_H_
