// Panel kernels for F32, F16 and BF16 weights. Inputs stay in single precision.

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/panel_walk.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/float_matmul.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {
namespace {

// Between two fetches.
constexpr int kRunColumns = 8;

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

constexpr int ColumnBytes(WeightType type) {
  return FormatOf(type).bytes * kPanelRows;
}

// Adds `stretch`, whose blocks are columns, to the next `kRows` rows of its
// tile.
template <WeightType kType, int kRows>
HWY_NOINLINE void AddColumns(Stretch& stretch, const std::byte* const* inputs,
                             int fetch_bytes) {
  constexpr int kBytes = ColumnBytes(kType);
  F32 sums[kRows][2];
  const float* x[kRows];
  AMOEBA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    const float* old = stretch.tile + row * kPanelRows;
    if constexpr (kType == WeightType::kBF16) {
      hn::LoadInterleaved2(kF32, old, sums[row][0], sums[row][1]);
    } else {
      sums[row][0] = hn::Load(kF32, old);
      sums[row][1] = hn::Load(kF32, old + kLanes);
    }
    x[row] = reinterpret_cast<const float*>(inputs[row]) + stretch.first;
  }
  const auto add = [&](int64_t col) HWY_ATTR {
    const auto [left, right] =
        LoadColumn<kType>(stretch.weights + col * kBytes);
    AMOEBA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const F32 value = hn::Set(kF32, x[row][col]);
      sums[row][0] = hn::MulAdd(left, value, sums[row][0]);
      sums[row][1] = hn::MulAdd(right, value, sums[row][1]);
    }
  };
  Fetcher fetcher = stretch.fetcher;
  int64_t col = 0;
  for (; col + kRunColumns <= stretch.blocks; col += kRunColumns) {
    fetcher.Fetch(fetch_bytes);
    AMOEBA_UNROLL
    for (int i = 0; i < kRunColumns; ++i) add(col + i);
  }
  for (; col < stretch.blocks; ++col) add(col);
  AMOEBA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    float* to = stretch.tile + row * kPanelRows;
    if constexpr (kType == WeightType::kBF16) {
      hn::StoreInterleaved2(sums[row][0], sums[row][1], kF32, to);
    } else {
      hn::Store(sums[row][0], kF32, to);
      hn::Store(sums[row][1], kF32, to + kLanes);
    }
  }
  stretch.fetcher = fetcher;
  stretch.tile += kRows * kPanelRows;
}

template <WeightType kType>
void MultiplyPanels(const Panels& panels,
                    std::span<const std::byte* const> inputs, float* tiles) {
  const int rows = static_cast<int>(inputs.size());
  const int passes = CeilDiv(rows, kFloatRows);
  const int fetch_bytes =
      CeilDiv(kRunColumns * ColumnBytes(kType), kStrands * passes);
  const int most = (passes == 1 ? 128 : 512) / FormatOf(kType).bytes;
  WalkPanels(panels, panels.cols, ColumnBytes(kType), most, tiles,
             inputs.size() * kPanelRows, [&](Stretch stretch) {
               ForEachTile<kFloatRows>(rows, [&](int first, auto size) {
                 AddColumns<kType, size>(stretch, &inputs[first], fetch_bytes);
               });
             });
}

PanelKernel KernelFor(WeightType type) {
  switch (type) {
    case WeightType::kF32:
      return MultiplyPanels<WeightType::kF32>;
    case WeightType::kF16:
      return MultiplyPanels<WeightType::kF16>;
    case WeightType::kBF16:
      return MultiplyPanels<WeightType::kBF16>;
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
