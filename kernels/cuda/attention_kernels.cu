// Queries and softmax weights meet the tensor cores as the sum of two halves,
// which keeps 22 bits of each. A warp computes, for its 8 queries,
//   scores = [high halves of the queries; low halves] * transpose(keys)
//   transpose(sums) += transpose(values) * transpose(weights)
// so a lane gets its scores just where the second product wants its weights.
// In the terms of ptx.h, it has the scores of query g, and the sums of queries
// 2 * t and 2 * t + 1.
#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/device_code.h"
#include "kernels/cuda/kv_pages.h"

namespace amoeba::cuda {
namespace {

constexpr int kMaxAttendThreads = kMaxAttentionWarps * kWarpLanes;
constexpr int kMergeThreads = 128;

// Below every score, yet finite, so that its distance from itself is zero.
constexpr float kNoScore = -1e30f;
// Keeps small weights, and the low halves of the others, from underflowing.
constexpr float kWeightScale = 0x1p14f;

// One of a tile's queries, for the block's KV head.
struct Query {
  __device__ Query(const AttentionShape& shape, const AttentionTile& tile,
                   int index)
      : real(index < tile.queries), index(real ? index : 0) {
    const int number = tile.first_query + this->index;
    row = tile.first_row + number / shape.group;
    position = tile.first_position + number / shape.group;
    head = static_cast<int>(blockIdx.y) * shape.group + number % shape.group;
  }

  __device__ float* Out(const AttentionShape& shape) const {
    return RowOf(shape.out, row) + head * shape.kv.value_dim();
  }

  __device__ float* Partial(const AttentionShape& shape,
                            const AttentionTile& tile, int split) const {
    const int query = static_cast<int>(blockIdx.y) * tile.queries + index;
    return shape.partials + tile.partial +
           (query * tile.splits() + split) * PartialFloats(shape.kv);
  }

  bool real;  // Or else it repeats the tile's first, and is not written.
  int index;
  int row;
  int position;
  int head;
};

// Folds a query's splits together.
class Fold {
 public:
  __device__ Fold(const AttentionShape& shape, const Query& query)
      : largest_(shape.sinks != nullptr ? shape.sinks[query.head] : kNoScore),
        total_(shape.sinks != nullptr ? kWeightScale : 0) {}

  __device__ void NextSplit(float largest, float total) {
    const float both = fmaxf(largest_, largest);
    old_share_ = expf(largest_ - both);
    new_share_ = expf(largest - both);
    largest_ = both;
    total_ = Add(total_, total);
  }

  // A sum over the splits before the latest, and one over that split.
  __device__ float Add(float before, float latest) const {
    return fmaf(latest, new_share_, before * old_share_);
  }

  // Turns a sum over all splits into a result.
  __device__ float Normalizer() const { return 1 / total_; }

 private:
  float largest_;
  float total_;
  float old_share_ = 0;
  float new_share_ = 0;
};

// Two values, as a pair of halves and the pair of what those leave over.
struct TwoHalves {
  __device__ TwoHalves(float a, float b)
      : high(PackHalves(a, b)),
        low(PackHalves(a - HalfToFloat(high & 0xFFFF),
                       b - HalfToFloat(high >> 16))) {}

  uint32_t high;
  uint32_t low;
};

// Leaves this lane's A fragments at `fragments`, a warp apart, and returns the
// power of two that undoes their scaling.
__device__ float PackQuery(const KvPages& kv, const float* query,
                           uint4* fragments) {
  const int t = Lane() % 4;
  float largest = 0x1p-100f;
#pragma unroll 8
  for (int i = t; i < kv.head_dim; i += 4) {
    largest = fmaxf(largest, fabsf(query[i]));
  }
  const float unit =
      __uint_as_float(__float_as_uint(WarpMax<4>(largest)) & 0x7F800000) *
      0x1p-14f;
  const float scale = 1 / unit;
  const auto at = [&](int i) { return i < kv.head_dim ? query[i] * scale : 0; };
#pragma unroll 2
  for (int step = 0; step < PaddedDim(kv) / 16; ++step) {
    const int i = 16 * step + 2 * t;
    const TwoHalves first(at(i), at(i + 1));
    const TwoHalves second(at(i + 8), at(i + 9));
    fragments[step * kWarpLanes] = {first.high, first.low, second.high,
                                    second.low};
  }
  return unit;
}

// The eight halves from value `i` of a quantised head on.
__device__ uint4 Widen(const KvPages& kv, std::byte* head, int i) {
  const uint2 steps = *reinterpret_cast<const uint2*>(head + i);
  const float scale = HalfToFloat(ScaleOf(kv, head, i));
  const auto pair = [scale](uint32_t bytes) {
    return PackHalves(
        scale * static_cast<float>(static_cast<int8_t>(bytes)),
        scale * static_cast<float>(static_cast<int8_t>(bytes >> 8)));
  };
  return {pair(steps.x), pair(steps.x >> 16), pair(steps.y),
          pair(steps.y >> 16)};
}

// Starts to copy the tile's part of a page. The other positions may hold NaNs,
// which a weight of zero would not hide, so they become zeros.
template <KvType kType>
__device__ void LoadPage(const AttendArgs& args, const AttentionTile& tile,
                         int page, uint16_t* stage) {
  const KvPages& kv = args.shape.kv;
  const int id = args.pages[tile.page_0 + page];
  const int rows = (kv.latent_dim > 0 ? 1 : 2) * kPageTokens;
#pragma unroll 1
  for (int row = Thread() / 8; row < rows; row += Threads() / 8) {
    const int key = page * kPageTokens + row % kPageTokens;
    const bool seen = key >= tile.first_key && key <= tile.last_key;
    std::byte* head = HeadInPage(kv, kType, id, blockIdx.y, row >= kPageTokens);
    const int first = row % kPageTokens * PaddedDim(kv);
#pragma unroll 1
    for (int i = Thread() % 8 * 8; i < PaddedDim(kv); i += 64) {
      uint16_t* to = stage + row * StageRowHalves(kv) + i;
      if constexpr (kType == KvType::kQ8) {
        *reinterpret_cast<uint4*>(to) =
            seen ? Widen(kv, head, first + i) : uint4{};
      } else {
        CopyAsync(to, reinterpret_cast<const uint16_t*>(head) + first + i,
                  seen);
      }
    }
  }
  CommitCopies();
}

// A lane's numbers for a page. [i][j] is for the key at 8 * i + 2 * t + j.
using PageScores = float[kPageTokens / 8][2];

__device__ void MultiplyKeys(const KvPages& kv, const uint4* fragments,
                             const uint16_t* keys, PageScores& dots) {
  keys += Lane() % 8 * StageRowHalves(kv) + Lane() / 8 * 8;
#pragma unroll 1
  for (int dim = 0; dim < PaddedDim(kv); dim += 32) {
    const uint4 first = fragments[dim / 16 * kWarpLanes];
    const uint4 second = fragments[(dim / 16 + 1) * kWarpLanes];
#pragma unroll
    for (int i = 0; i < kPageTokens / 8; ++i) {
      uint32_t b[4];
      LoadMatrices(b, keys + 8 * i * StageRowHalves(kv) + dim);
      // Tensor cores cut their sums off, so those are kept short.
      float c[4] = {};
      MmaHalf(c, {first.x, first.y, first.z, first.w}, {b[0], b[1]});
      MmaHalf(c, {second.x, second.y, second.z, second.w}, {b[2], b[3]});
      dots[i][0] += c[0] + c[2];
      dots[i][1] += c[1] + c[3];
    }
  }
}

// Turns dot products into scores, with `kNoScore` for the keys out of sight.
__device__ void Score(const AttendArgs& args, const AttentionTile& tile,
                      const Query& query, float scale, int page,
                      PageScores& scores) {
  const int last = tile.causal ? query.position : tile.last_key;
  int first = tile.causal && args.window > 0 ? last + 1 - args.window : 0;
  if (args.chunked) first = last - last % args.window;
  const int heads = args.shape.group * args.shape.kv.kv_heads;
#pragma unroll
  for (int i = 0; i < kPageTokens / 4; ++i) {
    const int key = page * kPageTokens + i / 2 * 8 + Lane() % 4 * 2 + i % 2;
    float score = scores[i / 2][i % 2] * scale;
    if (args.position_bias != nullptr) {
      const int distance =
          min(max(key - query.position, -args.reach), args.reach);
      score += args.position_bias[args.buckets[args.reach + distance] * heads +
                                  query.head];
    }
    scores[i / 2][i % 2] = key >= first && key <= last ? score : kNoScore;
  }
}

// Query g's `value`, for query 2 * t + j.
__device__ float ForSums(float value, int j) {
  return __shfl_sync(kAllLanes, value, (Lane() % 4 * 2 + j) * 4);
}

// The values of a head that a block sums.
struct Slice {
  int first;
  int size;
};

// A warp's softmax within one split, for a slice of up to 16 * kBands values.
// A page of which a query sees nothing leaves that query's bits as they are.
template <int kBands>
struct Split {
  __device__ void AddPage(const KvPages& kv, Slice slice, PageScores& scores,
                          const uint16_t* values) {
    const float share = ToWeights(scores);
    const float shares[2] = {ForSums(share, 0), ForSums(share, 1)};
    const TwoHalves weights[] = {{scores[0][0], scores[0][1]},
                                 {scores[1][0], scores[1][1]},
                                 {scores[2][0], scores[2][1]},
                                 {scores[3][0], scores[3][1]}};
    values += (Lane() / 16 * 8 + Lane() % 8) * StageRowHalves(kv) +
              Lane() / 8 % 2 * 8 + slice.first;
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      // Heads are padded to pairs of bands, whose products can overlap.
      if (band / 2 * 32 >= slice.size) break;
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[band][i] *= shares[i % 2];
#pragma unroll
      for (int i = 0; i < kPageTokens / 8; i += 2) {
        uint32_t a[4];
        LoadTransposed(a, values + 8 * i * StageRowHalves(kv) + 16 * band);
        MmaHalf(sums[band], a, {weights[i].high, weights[i + 1].high});
        MmaHalf(sums[band], a, {weights[i].low, weights[i + 1].low});
      }
    }
  }

  // Returns the factor by which the earlier weights shrink.
  __device__ float ToWeights(PageScores& scores) {
    const float before = largest;
#pragma unroll
    for (const auto& pair : scores) {
      largest = fmaxf(largest, fmaxf(pair[0], pair[1]));
    }
    largest = WarpMax<4>(largest);
    const float share = expf(before - largest);
    total *= share;
#pragma unroll
    for (auto& pair : scores) {
#pragma unroll
      for (float& score : pair) {
        score = score == kNoScore ? 0 : expf(score - largest) * kWeightScale;
        total += score;
      }
    }
    return share;
  }

  // Calls `use(dim, sum)` on this lane's sums of query 2 * t + j.
  template <typename Use>
  __device__ void ForEachSum(Slice slice, int j, const Use& use) const {
#pragma unroll
    for (int i = 0; i < 2 * kBands; ++i) {
      const int dim = 8 * i + Lane() / 4;
      if (dim < slice.size) use(dim, sums[i / 2][i % 2 * 2 + j]);
    }
  }

  float largest = kNoScore;
  float total = 0;  // Of this lane's keys.
  float sums[kBands][4] = {};
};

// Hands the tile's split `index` over, for query 2 * t + j. Without partials,
// the sums so far wait in the output, since registers are short.
template <int kBands>
__device__ void EndSplit(const AttentionShape& shape, const AttentionTile& tile,
                         Slice slice, const Split<kBands>& split, int index,
                         int j, const Query& query, Fold& fold) {
  const float largest = ForSums(split.largest, j);
  const float total = ForSums(WarpSum<4>(split.total), j);
  if (!query.real) return;
  if (shape.partials != nullptr) {
    float* partial = query.Partial(shape, tile, index);
    split.ForEachSum(slice, j,
                     [&](int i, float sum) { partial[slice.first + i] = sum; });
    if (slice.first == 0 && Lane() / 4 == 0) {
      partial[shape.kv.value_dim()] = largest;
      partial[shape.kv.value_dim() + 1] = total;
    }
    return;
  }
  fold.NextSplit(largest, total);
  const float scale = index + 1 == tile.splits() ? fold.Normalizer() : 1;
  float* out = query.Out(shape) + slice.first;
  split.ForEachSum(slice, j, [&](int i, float sum) {
    out[i] = fold.Add(index > 0 ? out[i] : 0, sum) * scale;
  });
}

// Widening needs more registers, so fewer such blocks share a multiprocessor.
template <int kBands, KvType kType>
__global__ void __launch_bounds__(kMaxAttendThreads,
                                  kType == KvType::kQ8 ? 1 : 16 / kBands)
    Attend(const __grid_constant__ AttendArgs args) {
  constexpr int kSplitPages = kSplitKeys / kPageTokens;
  const AttentionShape& shape = args.shape;
  const KvPages& kv = shape.kv;
  const AttentionTile tile = shape.tiles[blockIdx.x / ValueSlices(kv)];
  const int first_value = blockIdx.x % ValueSlices(kv) * kSliceValues;
  const Slice slice = {first_value,
                       min(16 * kBands, kv.value_dim() - first_value)};
  int first_page = tile.first_key / kPageTokens;
  int last_page = tile.last_key / kPageTokens;
  if (shape.partials != nullptr) {
    const int own = tile.first_split() + static_cast<int>(blockIdx.z);
    first_page = max(first_page, own * kSplitPages);
    last_page = min(last_page, (own + 1) * kSplitPages - 1);
    if (first_page > last_page) return;
  }
  char* shared = SharedMemory<char>();
  const auto stage = [&](int page) {
    return reinterpret_cast<uint16_t*>(shared + (page & (args.stages - 1)) *
                                                    StageBytes(kv));
  };
  LoadPage<kType>(args, tile, first_page, stage(first_page));

  // A warp with no queries only helps to load.
  const int first_query = Warp() * kWarpQueries;
  const bool working = first_query < tile.queries;
  const Query scored(shape, tile, first_query + Lane() / 4);
  const auto summed = [&](int j) {
    return Query(shape, tile, first_query + Lane() % 4 * 2 + j);
  };
  uint4* fragments =
      reinterpret_cast<uint4*>(shared + args.stages * StageBytes(kv) +
                               Warp() * WarpQueryBytes(kv)) +
      Lane();
  float scale = args.score_scale;
  if (working) {
    scale *= PackQuery(
        kv, RowOf(args.queries, scored.row) + scored.head * kv.head_dim,
        fragments);
  }

  Fold folds[2] = {{shape, summed(0)}, {shape, summed(1)}};
  Split<kBands> split;
  for (int page = first_page; page <= last_page; ++page) {
    const bool more = page < last_page;
    AwaitCopies<0>();
    __syncthreads();  // This page is there, and the one before is done with.
    if (more && args.stages == 2)
      LoadPage<kType>(args, tile, page + 1, stage(page + 1));
    if (working) {
      const uint16_t* keys = stage(page);
      PageScores scores = {};
      MultiplyKeys(kv, fragments, keys, scores);
      Score(args, tile, scored, scale, page, scores);
      split.AddPage(
          kv, slice, scores,
          keys + (kv.latent_dim > 0 ? 0 : kPageTokens * StageRowHalves(kv)));
    }
    if (more && args.stages == 1) {
      __syncthreads();
      LoadPage<kType>(args, tile, page + 1, stage(page + 1));
    }
    if (working && (!more || (page + 1) % kSplitPages == 0)) {
      const int index = page / kSplitPages - tile.first_split();
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        EndSplit(shape, tile, slice, split, index, j, summed(j), folds[j]);
      }
      split = {};
    }
  }
}

__global__ void __launch_bounds__(kMergeThreads)
    Merge(const __grid_constant__ AttentionShape shape) {
  const AttentionTile tile = shape.tiles[blockIdx.x];
  const Query query(shape, tile, static_cast<int>(blockIdx.z));
  if (!query.real) return;
  const int value_dim = shape.kv.value_dim();
  for (int dim = Thread(); dim < value_dim; dim += kMergeThreads) {
    Fold fold(shape, query);
    float sum = 0;
#pragma unroll 8
    for (int split = 0; split < tile.splits(); ++split) {
      const float* partial = query.Partial(shape, tile, split);
      fold.NextSplit(partial[value_dim], partial[value_dim + 1]);
      sum = fold.Add(sum, partial[dim]);
    }
    query.Out(shape)[dim] = sum * fold.Normalizer();
  }
}

}  // namespace

Kernel<AttendArgs> AttendKernel(int value_dim, KvType type) {
  using enum KvType;
  constexpr int kMost = kSliceValues / 16;
  if (value_dim <= kSliceValues / 2)
    return {type == kQ8 ? Attend<kMost / 2, kQ8> : Attend<kMost / 2, kF16>};
  return {type == kQ8 ? Attend<kMost, kQ8> : Attend<kMost, kF16>};
}

Kernel<AttentionShape> MergeKernel() { return {Merge, kMergeThreads}; }

}  // namespace amoeba::cuda
