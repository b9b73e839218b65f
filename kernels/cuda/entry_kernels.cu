#include <cfloat>
#include <cstdint>

#include "kernels/cuda/device_code.h"
#include "kernels/cuda/entry_kernels.h"
#include "kernels/cuda/rank.h"

namespace amoeba::cuda {
namespace {

constexpr int kWarps = kEntryThreads / kWarpLanes;
constexpr int kLaneValues = kMaxHeadDim / kWarpLanes;
// The heads that share a pass over an entry.
constexpr int kPassHeads = 8;

__global__ void __launch_bounds__(kEntryThreads)
    StoreEntries(const __grid_constant__ StoreEntriesArgs args) {
  const EntryRow& row = args.rows.rows[blockIdx.x];
  const int col = static_cast<int>(blockIdx.y) * kEntryThreads + Thread();
  if (col >= args.x.cols || (row.position + 1) % args.pages.rate != 0) return;
  const float value = RowOf(args.x, args.rows.first + blockIdx.x)[col];
  args.pages.Entry(args.rows.pages + row.tables[0],
                   row.position / args.pages.rate)[col] =
      static_cast<uint16_t>(PackHalves(
          isfinite(value) ? fminf(fmaxf(value, -65504.0f), 65504.0f) : NAN, 0));
}

// A thread has an entry.
__global__ void __launch_bounds__(kEntryThreads)
    ScoreEntries(const __grid_constant__ ChooseEntriesArgs args) {
  const auto list = static_cast<int>(blockIdx.y);
  const EntryRow& row = args.rows.rows[list / args.choices];
  const int index = static_cast<int>(blockIdx.x) * kEntryThreads + Thread();
  const int visible = args.pages.Visible(row.position);
  if (index >= visible ||
      CeilDiv(visible, args.params.block) <= args.chosen.cols)
    return;
  const uint16_t* entry =
      args.pages.Entry(args.rows.pages + row.tables[0], index);
  const int width = args.pages.width;
  const int own_row = args.rows.first + list / args.choices;
  const float* queries =
      RowOf(args.queries, own_row) + list % args.choices * width;
  const int heads = max(args.params.weights.cols, 1);
  float score = 0;
  for (int first = 0; first < heads; first += kPassHeads) {
    float dots[kPassHeads] = {};
    for (int i = 0; i < width; ++i) {
      const float value = HalfToFloat(entry[i]);
#pragma unroll
      for (int j = 0; j < kPassHeads; ++j) {
        if (first + j < heads)
          dots[j] = fmaf(queries[(first + j) * width + i], value, dots[j]);
      }
    }
    if (args.params.weights.cols == 0) score = dots[0];
#pragma unroll
    for (int j = 0; j < kPassHeads; ++j) {
      if (first + j >= args.params.weights.cols) continue;
      score = fmaf(RowOf(args.params.weights, own_row)[first + j],
                   dots[j] <= 0 ? 0 : dots[j], score);
    }
  }
  RowOf(args.scores, list)[index] = score;
}

struct Tally {
  int above[kEntryThreads];
  int equal[kEntryThreads];
  int room[kWarps];
};

// Finds the least score that is chosen, bit by bit. A thread has a run of
// blocks.
__global__ void __launch_bounds__(kEntryThreads)
    SelectEntries(const __grid_constant__ ChooseEntriesArgs args) {
  const auto list = static_cast<int>(blockIdx.x);
  const int visible =
      args.pages.Visible(args.rows.rows[list / args.choices].position);
  const int size = args.params.block;
  const int blocks = CeilDiv(visible, size);
  const int most = args.chosen.cols;
  int32_t* chosen = RowOf(args.chosen, args.rows.first * args.choices + list);
  if (blocks <= most) {
    for (int i = Thread(); i < blocks; i += kEntryThreads) chosen[i] = i;
    return;
  }
  Tally& tally = *SharedMemory<Tally>();
  float* scores = RowOf(args.scores, list);
  const int first = min(Thread() * CeilDiv(blocks, kEntryThreads), blocks);
  const int end = min(first + CeilDiv(blocks, kEntryThreads), blocks);
  int damage = 0;
  for (int block = first; block < end; ++block) {
    float best = -INFINITY;
    for (int i = block * size; i < min((block + 1) * size, visible); ++i) {
      damage |= isnan(scores[i]) ? 1 : 0;
      best = fmaxf(best, scores[i]);
    }
    scores[block * size] =
        block >= blocks - args.params.local_blocks ? INFINITY : best;
  }
  if (BlockSum(damage, tally.room) > 0) {
    for (int i = Thread(); i < most; i += kEntryThreads) chosen[i] = -1;
    return;
  }
  const auto order = [&](int block) {
    return static_cast<uint32_t>(RankOf(scores[block * size], 0) >> 32);
  };
  const auto count_from = [&](uint32_t least) {
    int count = 0;
    for (int block = first; block < end; ++block)
      count += order(block) >= least ? 1 : 0;
    return count;
  };
  uint32_t least = 0;
  for (uint32_t bit = 1U << 31; bit != 0; bit >>= 1) {
    if (BlockSum(count_from(least | bit), tally.room) >= most) least |= bit;
  }

  const int above = count_from(least + 1);
  tally.above[Thread()] = above;
  tally.equal[Thread()] = count_from(least) - above;
  int ties = most - BlockSum(above, tally.room);  // That are still to be taken.
  int place = 0;
  for (int i = 0; i < Thread(); ++i) {
    place += tally.above[i] + min(tally.equal[i], ties);
    ties -= min(tally.equal[i], ties);
  }
  for (int block = first; block < end; ++block) {
    if (order(block) > least || (order(block) == least && ties-- > 0))
      chosen[place++] = block;
  }
}

struct WarpResults {
  float largest[kWarps];
  float mass[kWarps];
  float sums[kWarps][kMaxHeadDim];
};

__global__ void __launch_bounds__(kEntryThreads)
    AttendEntries(const __grid_constant__ AttendEntriesArgs args) {
  const EntryAttention& params = args.params;
  const EntryRow& row = args.rows.rows[blockIdx.x];
  const int own_row = args.rows.first + static_cast<int>(blockIdx.x);
  const auto head = static_cast<int>(blockIdx.y);
  const int heads = args.queries.cols / params.head_dim;
  const int column = head / (heads / params.kv_heads) * params.head_dim;
  float query[kLaneValues];
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i) {
    const int dim = i * kWarpLanes + Lane();
    query[i] = dim < params.head_dim
                   ? RowOf(args.queries, own_row)[head * params.head_dim + dim]
                   : 0;
  }
  const bool sinks = params.sinks != nullptr && Warp() == 0;
  float largest = sinks ? params.sinks[head] : -FLT_MAX;
  float mass = sinks ? 1 : 0;
  float sums[kLaneValues] = {};
  for (int s = 0; s < params.source_count(); ++s) {
    const EntrySource& source = params.sources[s];
    const int32_t* table = args.rows.pages + row.tables[s];
    const EntryList list(source, own_row, row.position, head, heads);
    if (list.damaged()) mass = NAN;
    for (int j = Warp(); j < list.size(); j += kWarps) {
      const uint16_t* key = source.keys.Entry(table, list[j]) + column + Lane();
      const uint16_t* value =
          source.values.Entry(table, list[j]) + column + Lane();
      float dot = 0;
#pragma unroll
      for (int i = 0; i < kLaneValues; ++i) {
        if (i * kWarpLanes + Lane() < params.head_dim)
          dot = fmaf(query[i], HalfToFloat(key[i * kWarpLanes]), dot);
      }
      const float score = WarpSum(dot) * params.score_scale;
      const float most = fmaxf(largest, score);
      const float kept = expf(largest - most);
      const float weight = expf(score - most);
      largest = most;
      mass = fmaf(mass, kept, weight);
#pragma unroll
      for (int i = 0; i < kLaneValues; ++i) {
        if (i * kWarpLanes + Lane() < params.value_dim)
          sums[i] =
              fmaf(sums[i], kept, weight * HalfToFloat(value[i * kWarpLanes]));
      }
    }
  }

  WarpResults& results = *SharedMemory<WarpResults>();
  if (Lane() == 0) {
    results.largest[Warp()] = largest;
    results.mass[Warp()] = mass;
  }
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i)
    results.sums[Warp()][i * kWarpLanes + Lane()] = sums[i];
  __syncthreads();
  for (const float other : results.largest) largest = fmaxf(largest, other);
  for (int dim = Thread(); dim < params.value_dim; dim += kEntryThreads) {
    float sum = 0;
    float total = 0;
    for (int warp = 0; warp < kWarps; ++warp) {
      const float share = expf(results.largest[warp] - largest);
      sum = fmaf(results.sums[warp][dim], share, sum);
      total = fmaf(results.mass[warp], share, total);
    }
    RowOf(args.out, own_row)[head * params.value_dim + dim] = sum / total;
  }
}

}  // namespace

Kernel<StoreEntriesArgs> StoreEntriesKernel() {
  return {StoreEntries, kEntryThreads};
}
Kernel<ChooseEntriesArgs> ScoreEntriesKernel() {
  return {ScoreEntries, kEntryThreads};
}
Kernel<ChooseEntriesArgs> SelectEntriesKernel() {
  return {SelectEntries, kEntryThreads, sizeof(Tally)};
}
Kernel<AttendEntriesArgs> AttendEntriesKernel() {
  return {AttendEntries, kEntryThreads, sizeof(WarpResults)};
}

}  // namespace amoeba::cuda
