// Attention over KV pages, by the steps of softmax-inl.h.
//
// In both products a lane sums its own terms in order, thanks to the layout of
// kv_pages-inl.h. Pages start at fixed positions, and a hidden key weighs
// exactly zero, so a query's result does not depend on which others share its
// task. A latent page has only keys, and a task transposes them to get its
// values.

#include <algorithm>
#include <limits>

#include "kernels/cpu/kernels.h"
#include "kernels/packing.h"
#include "kernels/row_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/kv_pages-inl.h"
#include "kernels/cpu/simd-inl.h"
#include "kernels/cpu/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {
namespace {

void Attend(const AttentionParams& params, const AttentionTask& task,
            Tensor<const float> queries, const KvPages& kv, float* scratch,
            Tensor<float> out) {
  const SequenceRows& sequence = *task.sequence;
  const int heads = queries.cols / kv.head_dim;
  const int group = heads / kv.kv_heads;
  const int value_dim = kv.value_dim();
  const int padded_dim = RoundUp(value_dim, 32);
  std::fill_n(scratch, task.queries * padded_dim, 0.0f);
  Query states[kTaskQueries] = {};
  for (int i = 0; i < task.queries; ++i) {
    const int row = (task.first_query + i) / group;
    const int head = task.kv_head * group + (task.first_query + i) % group;
    const int position = sequence.first_position + row;
    const KeyRange keys = KeysSeen(params, sequence, position);
    states[i] = {
        .masses = hn::Zero(kF32),
        .values = queries.Row(sequence.first_row + row) + head * kv.head_dim,
        .sums = scratch + i * padded_dim,
        .largest_score = std::numeric_limits<float>::lowest(),
        .first_key = keys.first,
        .last_key = keys.last,
        .position = position,
        .head = head};
    StartAtSink(params.sinks, states[i]);
  }

  const int64_t half_bytes = kv.head_bytes() / 2;
  float* widened =
      scratch + (kTaskQueries + kPageTokens / 2) * RoundUp(kv.head_dim, 32);
  const int runs =
      CeilDiv(task.queries, kTileQueries) *
      CeilDiv((kv.head_dim + value_dim) * kPageTokens, kPanelRows * kRunLength);
  const int last_page = states[task.queries - 1].last_key / kPageTokens;
  for (int i = states[0].first_key / kPageTokens; i <= last_page; ++i) {
    const HeadPage page =
        ReadPage(kv, sequence.pages[i], task.kv_head, widened);
    const std::byte* next =
        HeadAt(kv, sequence.pages[std::min(i + 1, last_page)], task.kv_head);
    PageVisit visit = {.params = params,
                       .kv = kv,
                       .heads = heads,
                       .start = i * kPageTokens,
                       .keys = page.keys,
                       .fetcher = {next, half_bytes, CeilDiv(half_bytes, runs)},
                       .values = page.values,
                       .slot_stride = page.padded_dim,
                       .run_stride = 32};
    if (kv.latent_dim > 0) {
      float* transposed = scratch + kTaskQueries * padded_dim;
      PackPanels({WeightType::kF16, padded_dim, kPageTokens}, 32,
                 reinterpret_cast<const std::byte*>(page.keys),
                 reinterpret_cast<std::byte*>(transposed));
      visit.values = reinterpret_cast<const hwy::float16_t*>(transposed);
      visit.slot_stride = 32;
      visit.run_stride = 32 * kPageTokens;
    }
    ForEachTile<kTileQueries>(task.queries, [&](int first, auto rows) {
      AttendPage<rows>(visit, states + first);
    });
  }

  for (const Query& query : std::span(states, task.queries)) {
    const int row =
        sequence.first_row + query.position - sequence.first_position;
    Finish(query, value_dim, out.Row(row) + query.head * value_dim);
  }
}

AttentionKernels Kernels() { return {Store, Attend}; }

}  // namespace
}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace amoeba::cpu {

AttentionKernels SelectAttentionKernels(InstructionSet set) {
  return AMOEBA_FOR_INSTRUCTION_SET(set, Kernels)();
}

}  // namespace amoeba::cpu
#endif
