// Scores entries and attends to them. A page's worth at a time is gathered in
// the layout of a KV page, for the steps of softmax-inl.h.

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/kernels.h"
#include "kernels/packing.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/entry_attention.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {
namespace {

// Room for a page's worth of heads, three times.
class Gathered {
 public:
  Gathered(float* scratch, int dim)
      : dim_(dim),
        padded_(RoundUp(dim, 32)),
        rows_(reinterpret_cast<uint16_t*>(scratch)) {
    std::fill_n(rows_, 3 * size(), 0);
  }

  // Each is [entry][padded dimension].
  template <typename HeadOf>
  const hwy::float16_t* Rows(int which, int count, const HeadOf& head_of) {
    uint16_t* const rows = rows_ + which * size();
    for (int i = 0; i < count; ++i)
      std::copy_n(head_of(i), dim_, rows + i * padded_);
    return reinterpret_cast<const hwy::float16_t*>(rows);
  }
  // The first rows, as [dimension][entry].
  const hwy::float16_t* Transposed() {
    uint16_t* const columns = rows_ + 2 * size();
    PackPanels({WeightType::kF16, kPageTokens, static_cast<int>(padded_)},
               kPageTokens, reinterpret_cast<const std::byte*>(rows_),
               reinterpret_cast<std::byte*>(columns), /*fetch_ahead=*/false);
    return reinterpret_cast<const hwy::float16_t*>(columns);
  }
  // Fetches what is in the cache already.
  PageFetcher fetcher() const {
    return {reinterpret_cast<const std::byte*>(rows_), 0, 0};
  }

 private:
  int64_t size() const { return kPageTokens * padded_; }

  const int dim_;
  const int64_t padded_;
  uint16_t* const rows_;
};

// Adds `kRows` heads to a page's worth of scores. Without weights there is one.
template <int kRows>
HWY_NOINLINE void AddScores(const float* queries, const float* weights, int dim,
                            const hwy::float16_t* keys, PageFetcher fetcher,
                            float* scores) {
  for (int slot = 0; slot < kPageTokens; slot += kPanelRows) {
    const float* factors[kRows];
    F32 dots[kRows][2];
    AMOEBA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      factors[row] = queries + int64_t{row} * dim;
      dots[row][0] = dots[row][1] = hn::Zero(kF32);
    }
    Accumulate(factors, keys + slot, kPageTokens, dim, fetcher, dots);
    AMOEBA_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      float* const to = scores + slot + i % 2 * kLanes;
      const F32 dot = dots[i / 2][i % 2];
      hn::StoreU(
          weights == nullptr
              ? dot
              : hn::MulAdd(hn::IfThenZeroElse(hn::Le(dot, hn::Zero(kF32)), dot),
                           hn::Set(kF32, weights[i / 2]), hn::LoadU(kF32, to)),
          kF32, to);
    }
  }
}

void Score(Tensor<const float> heads, const float* weights,
           const EntryPages& pages, std::span<const int32_t> table, int first,
           std::span<float> scores, float* scratch) {
  Gathered gathered(scratch, pages.width);
  for (int done = 0; done < std::ssize(scores); done += kPageTokens) {
    const int count =
        std::min(kPageTokens, static_cast<int>(scores.size()) - done);
    gathered.Rows(0, count,
                  [&](int i) { return pages.Entry(table, first + done + i); });
    const hwy::float16_t* keys = gathered.Transposed();
    float sums[kPageTokens] = {};
    ForEachTile<kFloatRows>(heads.rows, [&](int head, auto rows) {
      AddScores<rows>(heads.Row(head),
                      weights != nullptr ? weights + head : nullptr, heads.cols,
                      keys, gathered.fetcher(), sums);
    });
    std::copy_n(sums, count, &scores[done]);
  }
}

void Attend(const EntryAttention& params, const EntryTask& task,
            Tensor<const float> queries, float* scratch, Tensor<float> out) {
  const int heads = queries.cols / params.head_dim;
  const int padded_dim = RoundUp(params.head_dim, 32);
  std::fill_n(scratch, task.heads * padded_dim, 0.0f);
  Query states[kTaskQueries] = {};
  for (int i = 0; i < task.heads; ++i) {
    const int head = task.first_head + i;
    states[i] = {.masses = hn::Zero(kF32),
                 .values = queries.Row(task.row) + head * params.head_dim,
                 .sums = scratch + i * padded_dim,
                 .largest_score = std::numeric_limits<float>::lowest(),
                 .head = head};
    StartAtSink(params.sinks, states[i]);
  }

  const AttentionParams scaling = {params.score_scale};
  const KvPages shape = {.head_dim = params.head_dim,
                         .latent_dim = params.value_dim};
  const int column =
      task.first_head / (heads / params.kv_heads) * params.head_dim;
  Gathered gathered(scratch + kTaskQueries * padded_dim, params.head_dim);
  for (int s = 0; s < params.source_count(); ++s) {
    const EntrySource& source = params.sources[s];
    const EntryList list(source, task.row, task.places[s].position,
                         task.first_head, heads);
    for (Query& query : std::span(states, task.heads)) {
      query.last_key = list.size() - 1;
      if (list.damaged()) query.masses = hn::Set(kF32, NAN);
    }
    for (int start = 0; start < list.size(); start += kPageTokens) {
      const auto gather = [&](int which, const EntryPages& pages) {
        return gathered.Rows(
            which, std::min(kPageTokens, list.size() - start), [&](int i) {
              return pages.Entry(task.places[s].pages, list[start + i]) +
                     column;
            });
      };
      const hwy::float16_t* values = gather(0, source.keys);
      if (source.values.data != source.keys.data)
        values = gather(1, source.values);
      PageVisit visit = {.params = scaling,
                         .kv = shape,
                         .heads = heads,
                         .start = start,
                         .keys = gathered.Transposed(),
                         .fetcher = gathered.fetcher(),
                         .values = values,
                         .slot_stride = padded_dim,
                         .run_stride = 32};
      ForEachTile<kTileQueries>(task.heads, [&](int first, auto rows) {
        AttendPage<rows>(visit, states + first);
      });
    }
  }
  for (const Query& query : std::span(states, task.heads)) {
    Finish(query, params.value_dim,
           out.Row(task.row) + query.head * params.value_dim);
  }
}

EntryKernels Kernels() { return {Score, Attend}; }

}  // namespace
}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace amoeba::cpu {

EntryKernels SelectEntryKernels(InstructionSet set) {
  return AMOEBA_FOR_INSTRUCTION_SET(set, Kernels)();
}

}  // namespace amoeba::cpu
#endif
