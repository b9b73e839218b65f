// Panel kernels for F32, F16 and BF16 weights. Inputs stay in single precision.

#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/float_matmul.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPrefetchBytes = 2048;

// One column of a panel. For BF16 the vectors are its even and its odd rows,
// which takes one instruction each; otherwise its first and second half.
template <WeightType kType>
HWY_INLINE std::array<F32, 2> LoadColumn(const std::byte* column) {
  if constexpr (kType == WeightType::kF32) {
    const auto* floats = reinterpret_cast<const float*>(column);
    return {hn::LoadU(kF32, floats), hn::LoadU(kF32, floats + kLanes)};
  } else if constexpr (kType == WeightType::kF16) {
    return {LoadHalves(column), LoadHalves(column + kPanelRows)};
  } else {
    const U32 pairs =
        hn::LoadU(kU32, reinterpret_cast<const uint32_t*>(column));
    return {hn::BitCast(kF32, hn::ShiftLeft<16>(pairs)),
            hn::BitCast(kF32, hn::And(pairs, hn::Set(kU32, 0xFFFF0000)))};
  }
}

template <WeightType kType, int kRows>
HWY_NOINLINE void MultiplyRows(const std::byte* panel, int cols,
                               const std::byte* const* inputs, float* tile) {
  F32 sums[kRows][2];
  const float* x[kRows];
  AMOEBA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    sums[row][0] = sums[row][1] = hn::Zero(kF32);
    x[row] = reinterpret_cast<const float*>(inputs[row]);
  }
  for (int64_t col = 0; col < cols; ++col) {
    const std::byte* column = panel + col * kPanelRows * FormatOf(kType).bytes;
    __builtin_prefetch(column + kPrefetchBytes);
    const auto [left, right] = LoadColumn<kType>(column);
    AMOEBA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const F32 value = hn::Set(kF32, x[row][col]);
      sums[row][0] = hn::MulAdd(left, value, sums[row][0]);
      sums[row][1] = hn::MulAdd(right, value, sums[row][1]);
    }
  }
  AMOEBA_UNROLL
  for (int row = 0; row < kRows; ++row, tile += kPanelRows) {
    if constexpr (kType == WeightType::kBF16) {
      hn::StoreInterleaved2(sums[row][0], sums[row][1], kF32, tile);
    } else {
      hn::Store(sums[row][0], kF32, tile);
      hn::Store(sums[row][1], kF32, tile + kLanes);
    }
  }
}

template <WeightType kType>
void MultiplyPanel(const std::byte* panel, int cols,
                   std::span<const std::byte* const> inputs, float* tile) {
  ForEachTile<kFloatRows>(
      static_cast<int>(inputs.size()), [&](int first, auto rows) {
        MultiplyRows<kType, rows>(panel, cols, &inputs[first],
                                  tile + first * kPanelRows);
      });
}

PanelKernel KernelFor(WeightType type) {
  switch (type) {
    case WeightType::kF32:
      return MultiplyPanel<WeightType::kF32>;
    case WeightType::kF16:
      return MultiplyPanel<WeightType::kF16>;
    case WeightType::kBF16:
      return MultiplyPanel<WeightType::kBF16>;
    default:
      return nullptr;
  }
}

}  // namespace
}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace amoeba::cpu {

PanelKernel FloatPanelKernel(InstructionSet set, WeightType type) {
  return AMOEBA_FOR_INSTRUCTION_SET(set, KernelFor)(type);
}

}  // namespace amoeba::cpu
#endif
