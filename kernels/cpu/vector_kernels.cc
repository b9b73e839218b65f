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
  const float largest = LargestMagnitude<kValues>(x);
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
  std::ranges::copy(sums, out.sums_of_16);
  if constexpr (kValues == 32) {
    out.sum = static_cast<float>(sums[0] + sums[1]);
    out.offset = -128 * (sums[0] + sums[1]);
  } else {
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

void RoundToBf16(std::span<const float> row, std::byte* out) {
  const hn::Rebind<hwy::bfloat16_t, decltype(kF32)> halves;
  auto* to = reinterpret_cast<hwy::bfloat16_t*>(out);
  ForEachVector(row.size(), [&](size_t i, size_t lanes) {
    hn::StoreN(hn::DemoteTo(halves, LoadSome(&row[i], lanes)), halves, to + i,
               RoundUp(lanes, 2));
  });
}

void Round(std::span<const float> row, InputForm form, std::byte* out) {
  if (form == InputForm::kBf16) return RoundToBf16(row, out);
  (form == InputForm::kShortBlocks ? RoundBlocks<32> : RoundBlocks<256>)(row,
                                                                         out);
}

// x * sigmoid(of).
HWY_INLINE F32 TimesSigmoid(F32 x, F32 of) {
  return hn::Div(x, hn::Add(hn::Set(kF32, 1.0f), Exp(hn::Neg(of))));
}

HWY_INLINE F32 Activate(Activation::Kind kind, F32 x) {
  if (kind == Activation::kSilu) return TimesSigmoid(x, x);
  if (kind == Activation::kRelu || kind == Activation::kSquaredRelu) {
    return hn::IfThenZeroElse(hn::Le(x, hn::Zero(kF32)),
                              kind == Activation::kRelu ? x : hn::Mul(x, x));
  }
  // (1 + tanh(y)) / 2 is sigmoid(2 y).
  const F32 cubic =
      hn::MulAdd(hn::Mul(x, x), hn::Mul(x, hn::Set(kF32, 0.044715f)), x);
  return TimesSigmoid(x, hn::Mul(cubic, hn::Set(kF32, 1.5957691216f)));
}

HWY_INLINE F32 ClampedProduct(F32 limit, F32 gate, F32 up) {
  gate = AtMost(gate, limit);
  const F32 steep = hn::Mul(gate, hn::Set(kF32, Activation::kClampedSlope));
  return hn::Mul(
      TimesSigmoid(gate, steep),
      hn::Add(Within(up, hn::Neg(limit), limit), hn::Set(kF32, 1.0f)));
}

void ActivateTile(const Activation& activation, const float* gate, int rows,
                  float* up) {
  const auto [kind, limit] = activation;
  for (int i = 0; i < rows * kPanelRows; i += kLanes) {
    F32 x = hn::Load(kF32, up + i);
    if (gate == nullptr) {
      x = Activate(kind, x);
    } else if (kind == Activation::kClamped) {
      x = ClampedProduct(hn::Set(kF32, limit), hn::Load(kF32, gate + i), x);
    } else if (kind >= Activation::kSiluOfClamped) {
      const F32 most = hn::Set(kF32, limit);
      F32 g = hn::Load(kF32, gate + i);
      if (kind == Activation::kSiluOfClamped) g = AtMost(g, most);
      x = hn::Mul(AtMost(TimesSigmoid(g, g), most),
                  Within(x, hn::Neg(most), most));
    } else {
      x = hn::Mul(Activate(kind, hn::Load(kF32, gate + i)), x);
    }
    hn::Store(x, kF32, up + i);
  }
}

void BiasTile(const float* bias, int count, int rows, float* tile) {
  for (int row = 0; row < rows; ++row, tile += kPanelRows) {
    ForEachVector(count, [&](size_t i, size_t lanes) {
      hn::Store(hn::Add(hn::Load(kF32, tile + i), LoadSome(bias + i, lanes)),
                kF32, tile + i);
    });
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
      if (rows[j] < 0) continue;
      sum = hn::MulAdd(LoadSome(parts.Row(rows[j]) + i, lanes),
                       hn::Set(kF32, weights[j]), sum);
    }
    StoreSome(hn::MulAdd(sum, hn::Set(kF32, scale), LoadSome(x + i, lanes)),
              x + i, lanes);
  });
}

void Gate(GateKind kind, std::span<const float> gates, std::span<float> x) {
  ForEachVector(x.size(), [&](size_t i, size_t lanes) {
    const F32 gate = gates.size() == 1 ? hn::Set(kF32, gates[0])
                                       : LoadSome(&gates[i], lanes);
    F32 values = LoadSome(&x[i], lanes);
    if (kind != GateKind::kSigmoid) values = hn::Mul(values, gate);
    if (kind != GateKind::kPlain) values = TimesSigmoid(values, gate);
    StoreSome(values, &x[i], lanes);
  });
}

// tanh(y) is 2 sigmoid(2 y) - 1.
void Cap(float limit, std::span<float> x) {
  ForEachVector(x.size(), [&](size_t i, size_t lanes) {
    const F32 values = LoadSome(&x[i], lanes);
    const F32 capped =
        hn::Sub(TimesSigmoid(hn::Set(kF32, 2 * limit),
                             hn::Mul(values, hn::Set(kF32, 2 / limit))),
                hn::Set(kF32, limit));
    StoreSome(hn::MulAdd(values, hn::Zero(kF32), capped), &x[i], lanes);
  });
}

// The columns of a state do not meet, so it goes a vector of them at a time.
template <bool kByKey>
HWY_INLINE void UpdateState(const DeltaInputs& in, const float* from, float* to,
                            float* out) {
  const size_t cols = in.value.size();
  const F32 decay = hn::Set(kF32, in.decay);
  ForEachVector(cols, [&](size_t col, size_t lanes) {
    F32 recalled = hn::Zero(kF32);
    for (size_t i = 0; i < (in.skip ? 0 : in.key.size()); ++i) {
      recalled = hn::MulAdd(
          LoadSome(from + i * cols + col, lanes),
          hn::Set(kF32, kByKey ? in.key[i] * in.decays[i] : in.key[i]),
          recalled);
    }
    const F32 value = LoadSome(&in.value[col], lanes);
    const F32 error =
        hn::NegMulAdd(recalled, hn::Set(kF32, in.decay * in.key_scale), value);
    const F32 change =
        hn::Mul(error, hn::Set(kF32, in.strength * in.key_scale));
    F32 sum =
        in.skip ? hn::Mul(value, hn::Set(kF32, *in.skip)) : hn::Zero(kF32);
    for (size_t i = 0; i < in.key.size(); ++i) {
      const size_t cell = i * cols + col;
      const F32 updated =
          hn::MulAdd(change, hn::Set(kF32, in.key[i]),
                     hn::Mul(LoadSome(from + cell, lanes),
                             kByKey ? hn::Set(kF32, in.decays[i]) : decay));
      StoreSome(updated, to + cell, lanes);
      sum = hn::MulAdd(updated, hn::Set(kF32, in.query[i]), sum);
    }
    StoreSome(hn::Mul(sum, hn::Set(kF32, in.query_scale)), out + col, lanes);
  });
}

void DeltaRule(const DeltaInputs& in, const float* from, float* to,
               float* out) {
  in.by_key ? UpdateState<true>(in, from, to, out)
            : UpdateState<false>(in, from, to, out);
}

VectorKernels Kernels() {
  return {kPanelRows, Round,   BiasTile, ActivateTile, StoreTile, RmsNorm,
          AddScaled,  Combine, Gate,     Cap,          DeltaRule};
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
