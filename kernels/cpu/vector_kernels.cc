// The kernels that make one pass over a row or a tile.

#include <algorithm>
#include <cmath>

#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vector_kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {
namespace {

// Calls `step(i, lanes)` for each vector of a row, the last of which may be
// short. Whole vectors get a constant `lanes`, so their masks compile away.
template <typename Step>
HWY_INLINE void ForEachVector(size_t size, const Step& step) {
  size_t i = 0;
  for (; i + kLanes <= size; i += kLanes) step(i, size_t{kLanes});
  if (i < size) step(i, size - i);
}

HWY_INLINE F32 LoadSome(const float* from, size_t lanes) {
  return lanes == kLanes ? hn::LoadU(kF32, from) : hn::LoadN(kF32, from, lanes);
}

HWY_INLINE void StoreSome(F32 values, float* to, size_t lanes) {
  if (lanes == kLanes) {
    hn::StoreU(values, kF32, to);
  } else {
    hn::StoreN(values, kF32, to, lanes);
  }
}

template <int kValues>
HWY_INLINE void RoundBlock(const float* x, Int8Block<kValues>& out) {
  F32 magnitudes = hn::Zero(kF32);
  for (int i = 0; i < kValues; i += kLanes) {
    magnitudes = hn::Max(magnitudes, hn::Abs(hn::LoadU(kF32, x + i)));
  }
  const float largest = hn::ReduceMax(kF32, magnitudes);
  const F32 steps_per_unit =
      hn::Set(kF32, 127 / std::max(largest, kLeastActivationRange));
  out.scale = largest / 127;

  const hn::Rebind<int8_t, decltype(kF32)> bytes;
  int32_t sums[kValues / 16];
  for (int group = 0; group < kValues / 16; ++group) {
    I32 sum = hn::Zero(kI32);
    AMOEBA_UNROLL
    for (int lane = 0; lane < 16; lane += kLanes) {
      const int i = group * 16 + lane;
      const I32 quants =
          hn::NearestInt(hn::Mul(hn::LoadU(kF32, x + i), steps_per_unit));
      hn::StoreU(hn::DemoteTo(bytes, quants), bytes, out.quants + i);
      sum = hn::Add(sum, quants);
    }
    sums[group] = hn::ReduceSum(kI32, sum);
  }
  if constexpr (kValues == 32) {
    out.sum = static_cast<float>(sums[0] + sums[1]);
  } else {
    std::ranges::copy(sums, out.sums_of_16);
    for (size_t i = 0; i < kValues / 32; ++i) {
      out.sums_of_32[i] = static_cast<int16_t>(sums[2 * i] + sums[2 * i + 1]);
    }
  }
}

template <int kValues>
void RoundBlocks(std::span<const float> row, std::byte* out) {
  auto* block = reinterpret_cast<Int8Block<kValues>*>(out);
  for (size_t i = 0; i < row.size(); i += kValues)
    RoundBlock(&row[i], *block++);
}

void RoundToInt8(std::span<const float> row, int block_values, std::byte* out) {
  (block_values == 32 ? RoundBlocks<32> : RoundBlocks<256>)(row, out);
}

void GateTile(const float* gate, int rows, float* up) {
  for (int i = 0; i < rows * kPanelRows; i += kLanes) {
    const F32 x = hn::Load(kF32, gate + i);
    const F32 silu = hn::Div(x, hn::Add(hn::Set(kF32, 1.0f), Exp(hn::Neg(x))));
    hn::Store(hn::Mul(silu, hn::Load(kF32, up + i)), kF32, up + i);
  }
}

void StoreTile(const float* tile, std::span<float* const> outputs, int column,
               int count) {
  for (float* output : outputs) {
    ForEachVector(count, [&](size_t i, size_t lanes) {
      StoreSome(hn::Load(kF32, tile + i), output + column + i, lanes);
    });
    tile += kPanelRows;
  }
}

void RmsNorm(std::span<const float> x, const float* weight, float epsilon,
             float* out) {
  F32 squares = hn::Zero(kF32);
  ForEachVector(x.size(), [&](size_t i, size_t lanes) {
    const F32 values = LoadSome(&x[i], lanes);
    squares = hn::MulAdd(values, values, squares);
  });
  const float mean =
      hn::ReduceSum(kF32, squares) / static_cast<float>(x.size());
  const F32 scale = hn::Set(kF32, 1 / std::sqrt(mean + epsilon));
  ForEachVector(x.size(), [&](size_t i, size_t lanes) {
    const F32 unit = hn::Mul(LoadSome(&x[i], lanes), scale);
    StoreSome(hn::Mul(unit, LoadSome(weight + i, lanes)), out + i, lanes);
  });
}

void AddScaled(const float* delta, float scale, std::span<float> x) {
  ForEachVector(x.size(), [&](size_t i, size_t lanes) {
    StoreSome(hn::MulAdd(LoadSome(delta + i, lanes), hn::Set(kF32, scale),
                         LoadSome(&x[i], lanes)),
              &x[i], lanes);
  });
}

void Combine(Tensor<const float> parts, const int32_t* rows,
             std::span<const float> weights, float scale, float* x) {
  ForEachVector(parts.cols, [&](size_t i, size_t lanes) {
    F32 sum = hn::Zero(kF32);
    for (size_t j = 0; j < weights.size(); ++j) {
      sum = hn::MulAdd(LoadSome(parts.Row(rows[j]) + i, lanes),
                       hn::Set(kF32, weights[j]), sum);
    }
    StoreSome(hn::MulAdd(sum, hn::Set(kF32, scale), LoadSome(x + i, lanes)),
              x + i, lanes);
  });
}

VectorKernels Kernels() {
  return {kPanelRows, RoundToInt8, GateTile, StoreTile,
          RmsNorm,    AddScaled,   Combine};
}

}  // namespace
}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace amoeba::cpu {

VectorKernels SelectVectorKernels(InstructionSet set) {
  return AMOEBA_FOR_INSTRUCTION_SET(set, Kernels)();
}

}  // namespace amoeba::cpu
#endif
