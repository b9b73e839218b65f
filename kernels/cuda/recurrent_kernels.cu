#include "kernels/cuda/device_code.h"
#include "kernels/cuda/recurrent_kernels.h"

namespace amoeba::cuda {
namespace {

constexpr int kConvolveThreads = 128;

// The lanes that share a column of a state.
constexpr int kColumnLanes = 8;
constexpr int kDeltaRuleThreads = kDeltaRuleColumns * kColumnLanes;

__global__ void __launch_bounds__(kConvolveThreads)
    Convolve(const __grid_constant__ ConvolveArgs args) {
  const int col = static_cast<int>(blockIdx.y) * kConvolveThreads + Thread();
  if (col >= args.x.cols) return;
  const StateRows sequence = args.sequences[blockIdx.x];
  const int past = args.weights.cols - 1;
  const StateUpdate& state = sequence.state;
  // Row i of the state followed by the sequence's rows.
  const auto input = [&](int i) {
    if (i >= past) return RowOf(args.x, sequence.first_row + i - past)[col];
    return state.from == nullptr ? 0.0f : state.from[i * args.x.cols + col];
  };

  const int slice = static_cast<int>(blockIdx.z);
  const int length = CeilDiv(sequence.rows, static_cast<int>(gridDim.z));
  const int end = min(sequence.rows, (slice + 1) * length);
  for (int row = slice * length; row < end; ++row) {
    float sum = args.bias != nullptr ? args.bias[col] : 0;
    for (int tap = 0; tap <= past; ++tap) {
      sum = fmaf(RowOf(args.weights, col)[tap], input(row + tap), sum);
    }
    RowOf(args.out, sequence.first_row + row)[col] = sum * Sigmoid(sum);
  }
  if (slice > 0) return;
  for (int i = 0; i < past; ++i) {
    state.to[i * args.x.cols + col] = input(sequence.rows + i);
  }
}

__global__ void __launch_bounds__(kConvolveThreads)
    Pool(const __grid_constant__ PoolArgs args) {
  const int col = static_cast<int>(blockIdx.y) * kConvolveThreads + Thread();
  if (col >= args.params.out.cols) return;
  const StateRows sequence = args.sequences[blockIdx.x];
  PoolColumn(args.params, sequence.first_row, sequence.rows,
             sequence.first_position, sequence.state.from, sequence.state.to,
             col, Exp());
}

template <int kEach>
__device__ float ColumnDot(const float (&a)[kEach], const float (&b)[kEach]) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) sum = fmaf(a[i], b[i], sum);
  return WarpSum<kColumnLanes>(sum);
}

// The columns of a state never meet. Each stays in the registers of a few
// lanes, `kEach` values to a lane, while the sequence's rows go by.
template <int kEach, bool kByKey>
__global__ void __launch_bounds__(kDeltaRuleThreads, 1)
    DeltaRule(const __grid_constant__ DeltaRuleArgs args) {
  const DeltaRuleParams& params = args.params;
  const StateRows sequence = args.heads[blockIdx.x];
  const int head = static_cast<int>(blockIdx.x) % params.value_heads;
  const bool mamba = params.skips != nullptr;
  const int part = Thread() % kColumnLanes;
  const int col = static_cast<int>(blockIdx.y) * kDeltaRuleColumns +
                  Thread() / kColumnLanes;
  const bool real = col < params.value_dim;
  const int value_col = head * params.value_dim + col;

  float state[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int k = i * kColumnLanes + part;
    const bool stored =
        real && k < params.key_dim && sequence.state.from != nullptr;
    state[i] = stored ? sequence.state.from[k * params.value_dim + col] : 0;
  }

  const float query_length = 1 / sqrtf(static_cast<float>(params.key_dim));
  for (int row = sequence.first_row; row < sequence.first_row + sequence.rows;
       ++row) {
    const float* mixed = RowOf(args.mixed, row);
    const float* steps =
        RowOf(args.time_steps, row) + head * (kByKey ? params.key_dim : 1);
    float query[kEach];
    float key[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int k = i * kColumnLanes + part;
      const bool used = k < params.key_dim;
      query[i] = used ? mixed[params.QueryColumn(head) + k] : 0;
      key[i] = used ? mixed[params.KeyColumn(head) + k] : 0;
      if (kByKey && used)
        state[i] *= expf(params.decay_rates[head] * Softplus(steps[k]));
    }
    const float value = real ? mixed[params.ValueColumn(head) + col] : 0;
    const float step = Softplus(steps[0]);
    const float decay = kByKey ? 1 : expf(params.decay_rates[head] * step);
    float change = step * value;
    float query_scale = 1;
    if (!mamba) {
      const float strength = Sigmoid(RowOf(args.strengths, row)[head]);
      const float key_scale =
          1 / sqrtf(ColumnDot(key, key) + kDeltaRuleEpsilon);
      query_scale =
          query_length / sqrtf(ColumnDot(query, query) + kDeltaRuleEpsilon);
      const float recalled = ColumnDot(state, key) * decay * key_scale;
      change = strength * (value - recalled) * key_scale;
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      state[i] = fmaf(key[i], change, state[i] * decay);
    }
    float result = ColumnDot(state, query) * query_scale;
    if (mamba) result = fmaf(params.skips[head], value, result);
    if (real && part == 0) RowOf(args.out, row)[value_col] = result;
  }

#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int k = i * kColumnLanes + part;
    if (real && k < params.key_dim) {
      sequence.state.to[k * params.value_dim + col] = state[i];
    }
  }
}

}  // namespace

Kernel<ConvolveArgs> ConvolveKernel() { return {Convolve, kConvolveThreads}; }

Kernel<PoolArgs> PoolKernel() { return {Pool, kConvolveThreads}; }

Kernel<DeltaRuleArgs> DeltaRuleKernel(int key_dim, bool steps_by_key) {
  constexpr int kMost = kMaxDeltaRuleKeyDim / kColumnLanes;
  if (key_dim <= kMaxDeltaRuleKeyDim / 2) {
    return {
        steps_by_key ? DeltaRule<kMost / 2, true> : DeltaRule<kMost / 2, false>,
        kDeltaRuleThreads};
  }
  return {steps_by_key ? DeltaRule<kMost, true> : DeltaRule<kMost, false>,
          kDeltaRuleThreads};
}

}  // namespace amoeba::cuda
