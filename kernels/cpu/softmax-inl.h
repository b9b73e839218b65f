// A running softmax that advances by a page of keys at a time. Highway includes
// this once for each instruction set.

#include <algorithm>

#include "kernels/cpu/kernels.h"
#include "kernels/row_ops.h"

#if defined(AMOEBA_KERNELS_CPU_SOFTMAX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AMOEBA_KERNELS_CPU_SOFTMAX_INL_H_
#undef AMOEBA_KERNELS_CPU_SOFTMAX_INL_H_
#else
#define AMOEBA_KERNELS_CPU_SOFTMAX_INL_H_
#endif

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {

// What is known of one query after the pages so far.
struct Query {
  F32 masses;  // Their sum is the softmax's denominator.
  const float* values;
  float* sums;  // [padded_dim], weighted values.
  float largest_score;
  int first_key;
  int last_key;
  int position;
  int head;
};

// Fetches the two halves of the next page evenly over the work on this one.
struct PageFetcher {
  const std::byte* next;
  int64_t half_bytes;
  int64_t step;  // For each `kRunLength` terms of `Accumulate`.
};

inline constexpr int kRunLength = 4;

// AVX-512 has the registers to take a usual group of 8 heads in one pass.
inline constexpr int kTileQueries = kLanes == 16 ? 8 : kFloatRows;

// sums[row] += factors[row][i] * (two vectors at halves + i * stride), for each
// i below `count`.
template <int kRows>
HWY_INLINE void Accumulate(const float* const (&factors)[kRows],
                           const hwy::float16_t* halves, int64_t stride,
                           int count, PageFetcher& fetcher,
                           F32 (&sums)[kRows][2]) {
  const auto add = [&](int64_t i) HWY_ATTR {
    const F32 left = LoadHalves(halves);
    const F32 right = LoadHalves(halves + kLanes);
    halves += stride;
    AMOEBA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const F32 factor = hn::Set(kF32, factors[row][i]);
      sums[row][0] = hn::MulAdd(factor, left, sums[row][0]);
      sums[row][1] = hn::MulAdd(factor, right, sums[row][1]);
    }
  };
  int64_t i = 0;
  for (; i + kRunLength <= count; i += kRunLength) {
    for (int line = 0; line < kRunLength * kPanelRows; line += 64) {
      __builtin_prefetch(fetcher.next + line, 0, 2);
      __builtin_prefetch(fetcher.next + fetcher.half_bytes + line, 0, 2);
    }
    fetcher.next += fetcher.step;
    AMOEBA_UNROLL
    for (int j = 0; j < kRunLength; ++j) add(i + j);
  }
  for (; i < count; ++i) add(i);
}

struct PageVisit {
  const AttentionParams& params;
  const KvPages& kv;
  int heads;
  int start;  // The position of its first slot.
  const hwy::float16_t* keys;
  PageFetcher fetcher;
  // A value is cut into runs of 32 dimensions.
  const hwy::float16_t* values;
  int64_t slot_stride;
  int64_t run_stride;
};

// Turns a page's scores into weights. Returns the factor that brings what the
// query has summed so far to their scale.
HWY_INLINE float Weigh(const PageVisit& visit, Query& query, float* scores) {
  const int page_start = visit.start;
  float score_scale = visit.params.score_scale;
  if (visit.params.position_bias != nullptr) {
    for (int slot = 0; slot < kPageTokens; ++slot) {
      scores[slot] = scores[slot] * score_scale +
                     PositionBias(visit.params, visit.heads, query.head,
                                  page_start + slot - query.position);
    }
    score_scale = 1;
  }
  constexpr int kVectors = kPageTokens / kLanes;
  const bool whole = query.first_key <= page_start &&
                     page_start + kPageTokens - 1 <= query.last_key;
  F32 scaled[kVectors];
  F32 largest = hn::Set(kF32, query.largest_score);
  AMOEBA_UNROLL
  for (int i = 0; i < kVectors; ++i) {
    scaled[i] = hn::Mul(hn::Load(kF32, &scores[i * kLanes]),
                        hn::Set(kF32, score_scale));
    if (!whole) {
      const I32 keys = hn::Iota(kI32, page_start + i * kLanes);
      const auto hidden = hn::Or(hn::Lt(keys, hn::Set(kI32, query.first_key)),
                                 hn::Gt(keys, hn::Set(kI32, query.last_key)));
      scaled[i] = hn::IfThenElse(hn::RebindMask(kF32, hidden),
                                 hn::Neg(hn::Inf(kF32)), scaled[i]);
    }
    largest = hn::Max(largest, scaled[i]);
  }
  F32 rescale = hn::Set(kF32, 1.0f);
  // After the first few pages this is rare, and it is a long chain.
  if (const F32 old = hn::Set(kF32, query.largest_score);
      !hn::AllTrue(kF32, hn::Eq(largest, old))) {
    largest = hn::MaxOfLanes(kF32, largest);
    rescale = Exp(hn::Sub(old, largest));
    query.largest_score = hn::GetLane(largest);
  }
  largest = hn::Set(kF32, query.largest_score);
  F32 masses = hn::Mul(query.masses, rescale);
  AMOEBA_UNROLL
  for (int i = 0; i < kVectors; ++i) {
    const F32 weights = Exp(hn::Sub(scaled[i], largest));
    hn::Store(weights, kF32, &scores[i * kLanes]);
    masses = hn::Add(masses, weights);
  }
  query.masses = masses;
  return hn::GetLane(rescale);
}

template <int kRows>
HWY_NOINLINE void AttendPage(PageVisit& visit, Query* queries) {
  // Later slots may hold anything, even NaN, which a zero would not cancel.
  const int slots =
      std::min(kPageTokens, queries[kRows - 1].last_key + 1 - visit.start);
  if (slots <= 0) return;

  HWY_ALIGN float scores[kRows][kPageTokens];
  const float* factors[kRows];
  F32 sums[kRows][2];
  PageFetcher fetcher = visit.fetcher;
  for (int slot = 0; slot < kPageTokens; slot += kPanelRows) {
    AMOEBA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      factors[row] = queries[row].values;
      sums[row][0] = sums[row][1] = hn::Zero(kF32);
    }
    Accumulate(factors, visit.keys + slot, kPageTokens, visit.kv.head_dim,
               fetcher, sums);
    AMOEBA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      hn::Store(sums[row][0], kF32, scores[row] + slot);
      hn::Store(sums[row][1], kF32, scores[row] + slot + kLanes);
    }
  }

  float rescales[kRows];
  for (int row = 0; row < kRows; ++row) {
    rescales[row] = Weigh(visit, queries[row], scores[row]);
  }

  for (int dim = 0; dim < visit.kv.value_dim(); dim += kPanelRows) {
    AMOEBA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      factors[row] = scores[row];
      const F32 rescale = hn::Set(kF32, rescales[row]);
      const float* old = queries[row].sums + dim;
      sums[row][0] = hn::Mul(hn::Load(kF32, old), rescale);
      sums[row][1] = hn::Mul(hn::Load(kF32, old + kLanes), rescale);
    }
    Accumulate(factors, visit.values + dim / 32 * visit.run_stride + dim % 32,
               visit.slot_stride, slots, fetcher, sums);
    AMOEBA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      hn::Store(sums[row][0], kF32, queries[row].sums + dim);
      hn::Store(sums[row][1], kF32, queries[row].sums + dim + kLanes);
    }
  }
  visit.fetcher.next = fetcher.next;
}

// `sinks` may be null.
HWY_INLINE void StartAtSink(const float* sinks, Query& query) {
  if (sinks == nullptr) return;
  query.largest_score = sinks[query.head];
  query.masses = hn::InsertLane(hn::Zero(kF32), 0, 1.0f);
}

HWY_INLINE void Finish(const Query& query, int value_dim, float* out) {
  const F32 total = hn::SumOfLanes(kF32, query.masses);
  for (int dim = 0; dim < value_dim; dim += kLanes) {
    hn::StoreN(hn::Div(hn::Load(kF32, query.sums + dim), total), kF32,
               out + dim, value_dim - dim);
  }
}

}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // AMOEBA_KERNELS_CPU_SOFTMAX_INL_H_
