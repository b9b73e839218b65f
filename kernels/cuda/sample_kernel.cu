// Samples without sorting. Top-k and top-p each keep the tokens from some rank
// up, and that rank is found a byte at a time. Probabilities are integers, so
// their sums are exact in any order.
#include <cfloat>

#include "kernels/cuda/choice_kernels.h"
#include "kernels/cuda/device_code.h"
#include "kernels/cuda/rank.h"

namespace amoeba::cuda {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kBins = 256;

// The likeliest token has `kFullWeight`, which leaves room for 2^23 tokens.
using Weight = uint64_t;
constexpr float kFullWeight = 0x1p40f;

struct Room {
  uint64_t warps[kMaxThreads / kWarpLanes];
  Weight bins[kBins];
  // The halves of each lane's share of each bin. Only 32-bit additions to
  // shared memory are native, and lanes that share a word would queue.
  uint32_t low[kBins][kWarpLanes];
  uint32_t high[kBins][kWarpLanes];
};

// Every thread of the block calls each function below, and gets the same.

template <typename WeightOf>
__device__ Weight Total(int count, const WeightOf& weight_of) {
  Weight sum = 0;
#pragma unroll 4
  for (int i = Thread(); i < count; i += Threads()) sum += weight_of(i);
  return BlockSum(sum, SharedMemory<Room>()->warps);
}

// The first index at which the sum of the weights reaches `wanted`, which is
// from 1 to their total. Takes the weights before that index off `wanted`.
template <typename WeightOf>
__device__ int Reach(int count, const WeightOf& weight_of, Weight& wanted) {
  Weight* sums = SharedMemory<Room>()->warps;
  int first = 0;
  while (count > 1) {
    const int share = CeilDiv(count, Threads() / kWarpLanes);
    const int end = min(count, (Warp() + 1) * share);
    Weight sum = 0;
#pragma unroll 4
    for (int i = Warp() * share + Lane(); i < end; i += kWarpLanes) {
      sum += weight_of(first + i);
    }
    sum = WarpSum(sum);
    if (Lane() == 0) sums[Warp()] = sum;
    __syncthreads();
    int warp = 0;
    for (; sums[warp] < wanted; ++warp) wanted -= sums[warp];
    __syncthreads();
    first += warp * share;
    count = min(share, count - warp * share);
  }
  return first;
}

struct Logits {
  __device__ bool Allows(int id) const {
    return mask == nullptr || (mask[id / 8] >> id % 8 & 1) != 0;
  }

  // The highest rank below `bound`.
  __device__ Rank NextBelow(Rank bound) const {
    Rank best = 0;
#pragma unroll 8
    for (int i = Thread(); i < size; i += Threads()) {
      const Rank rank = RankOf(values[i], i);
      if (rank < bound && Allows(i)) best = Higher()(best, rank);
    }
    return BlockReduce(best, SharedMemory<Room>()->warps, Higher());
  }

  // Sums the weights of the tokens whose ranks agree with `prefix` above bit
  // `shift` + 7, by the byte below.
  template <typename Weigh>
  __device__ void FillBins(Rank prefix, int shift, const Weigh& weigh) const {
    Room& room = *SharedMemory<Room>();
    for (int bin = Warp(); bin < kBins; bin += Threads() / kWarpLanes) {
      room.low[bin][Lane()] = 0;
      room.high[bin][Lane()] = 0;
    }
    __syncthreads();
#pragma unroll 4
    for (int i = Thread(); i < size; i += Threads()) {
      const Rank bin = (RankOf(values[i], i) ^ prefix) >> shift;
      if (bin >= kBins || !Allows(i)) continue;
      const Weight weight = weigh(values[i]);
      const auto low = static_cast<uint32_t>(weight);
      const uint32_t before = atomicAdd(&room.low[bin][Lane()], low);
      const uint32_t high =
          static_cast<uint32_t>(weight >> 32) + (before + low < before);
      if (high > 0) atomicAdd(&room.high[bin][Lane()], high);
    }
    __syncthreads();
    for (int bin = Thread(); bin < kBins; bin += Threads()) {
      Weight sum = 0;
      for (int i = 0; i < kWarpLanes; ++i) {
        const int lane = i ^ Lane();  // Each in a bank of its own.
        sum += Weight{room.high[bin][lane]} << 32 | room.low[bin][lane];
      }
      room.bins[bin] = sum;
    }
    __syncthreads();
  }

  // The least rank of the fewest best tokens that weigh `wanted` together.
  template <typename Weigh>
  __device__ Rank Cut(Weight wanted, const Weigh& weigh) const {
    const Weight* bins = SharedMemory<Room>()->bins;
    const auto from_top = [&](int i) { return bins[kBins - 1 - i]; };
    Rank prefix = 0;
    for (int shift = 56; shift >= 0; shift -= 8) {
      FillBins(prefix, shift, weigh);
      const int bin = kBins - 1 - Reach(kBins, from_top, wanted);
      prefix |= static_cast<Rank>(bin) << shift;
      // The logit is now known. Ids matter only if the cut parts a tie.
      if (shift == 32 && bins[bin] - weigh(ValueOf(prefix)) < wanted) break;
    }
    return prefix;
  }

  float* values;
  int size;
  const uint8_t* mask;  // Null allows all.
};

// Gives a logit its weight, which is never zero.
struct Softmax {
  __device__ Weight operator()(float logit) const {
    const float mass = expf((logit - largest) / temperature);
    return static_cast<Weight>(fmaxf(mass * kFullWeight, 1.0f));
  }

  float largest;
  float temperature;
};

__device__ Weight Within(Weight wanted, Weight total) {
  return wanted < 1 ? 1 : wanted > total ? total : wanted;
}

__device__ int Pick(const Logits& logits, const SampleRow& row, Rank best) {
  if (row.temperature == 0) return IdOf(best);
  const Softmax weigh = {ValueOf(best), row.temperature};
  Rank cut = 0;
  Weight least = 0;
  const auto kept_weight = [&](int i) -> Weight {
    if (RankOf(logits.values[i], i) < cut || !logits.Allows(i)) return 0;
    const Weight weight = weigh(logits.values[i]);
    return weight < least ? 0 : weight;
  };
  const auto allowed = [&]() -> Weight {
    if (logits.mask == nullptr) return logits.size;
    return Total(logits.size,
                 [&](int i) -> Weight { return logits.Allows(i); });
  };
  if (row.top_k > 0 && static_cast<Weight>(row.top_k) < allowed()) {
    cut = logits.Cut(row.top_k, [](float /*logit*/) { return Weight{1}; });
  }
  if (row.top_p < 1) {
    const Weight total = Total(logits.size, kept_weight);
    const auto wanted = static_cast<Weight>(ceil(double{row.top_p} * total));
    cut = logits.Cut(Within(wanted, total), weigh);
  }
  least = static_cast<Weight>(fminf(row.min_p, 1.0f) * kFullWeight);
  const Weight total = Total(logits.size, kept_weight);
  Weight wanted = Within(static_cast<Weight>(row.uniform * total) + 1, total);
  return Reach(logits.size, kept_weight, wanted);
}

// Leaves the logits as they were, and each edit's logit in its addend.
__device__ int PickWithEdits(const Logits& logits, const SampleRow& row,
                             Rank best) {
  for (int i = Thread(); i < row.edit_count; i += Threads()) {
    LogitEdit& edit = row.edits[i];
    const float logit = logits.values[edit.token];
    const float edited =
        (logit > 0 ? logit / edit.penalty : logit * edit.penalty) + edit.addend;
    logits.values[edit.token] = fminf(fmaxf(edited, -FLT_MAX), FLT_MAX);
    edit.addend = logit;
  }
  if (row.edit_count > 0 || logits.mask != nullptr) {
    __syncthreads();
    best = logits.NextBelow(kAboveEveryRank);
  }
  const int token = Pick(logits, row, best);
  for (int i = Thread(); i < row.edit_count; i += Threads()) {
    logits.values[row.edits[i].token] = row.edits[i].addend;
  }
  __syncthreads();
  return token;
}

__device__ void Report(const Logits& logits, Rank best, int token, int top,
                       SampleResult& result) {
  const Softmax weigh = {ValueOf(best), 1};
  const Weight total =
      Total(logits.size, [&](int i) { return weigh(logits.values[i]); });
  const float log_total = logf(static_cast<float>(total) / kFullWeight);
  const auto logprob = [&](int id) {
    return logits.values[id] - weigh.largest - log_total;
  };
  if (Thread() == 0) result.logprob = logprob(token);
  for (int i = 0; i < min(top, logits.size); ++i) {
    if (i > 0) best = logits.NextBelow(best);
    if (Thread() == 0) {
      result.top_tokens[i] = IdOf(best);
      result.top_logprobs[i] = logprob(IdOf(best));
    }
  }
}

__global__ void __launch_bounds__(kMaxThreads)
    Sample(const __grid_constant__ SampleArgs args) {
  const SampleRow& row = args.rows[blockIdx.x];
  const Logits logits = {RowOf(args.logits, blockIdx.x), args.logits.cols,
                         nullptr};
  SampleResult& result = args.results[blockIdx.x];
  if (Thread() == 0) result = {SampleRequest::kNone};

  if (args.scale != 1) {
#pragma unroll 8
    for (int i = Thread(); i < logits.size; i += Threads()) {
      logits.values[i] *= args.scale;
    }
  }
  Rank best = 0;
#pragma unroll 8
  for (int i = Thread(); i < logits.size; i += Threads()) {
    const float logit = logits.values[i];
    best = Higher()(best, isfinite(logit) ? RankOf(logit, i) : kAboveEveryRank);
  }
  best = BlockReduce(best, SharedMemory<Room>()->warps, Higher());
  if (best == kAboveEveryRank) return;

  const int token =
      row.forced_token != SampleRequest::kNone
          ? row.forced_token
          : PickWithEdits({logits.values, logits.size, row.mask}, row, best);
  if (Thread() == 0) result.token = token;
  if (row.logprobs != SampleRequest::kNone) {
    Report(logits, best, token, row.logprobs, result);
  }
}

}  // namespace

Kernel<SampleArgs> SampleKernel(int vocab_size) {
  return {Sample, vocab_size < 8192 ? 128 : kMaxThreads, sizeof(Room)};
}

}  // namespace amoeba::cuda
