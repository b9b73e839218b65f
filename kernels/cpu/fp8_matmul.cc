// The panel kernel for FP8 weights. Inputs stay in single precision.
//
// A block's products are summed column by column and then scaled, whether its
// columns are decoded on the way or beforehand. So both give the same bits.

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/panel_walk.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/fp8_matmul.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {
namespace {

constexpr int kValues = FormatOf(WeightType::kFP8).values;
constexpr int kBlockBytes = FormatOf(WeightType::kFP8).bytes * kPanelRows;
constexpr int kWordBytes = 4 * kPanelRows;  // One word of every row.

// One column of a panel, divided by 256. Rows of its two halves alternate.
using Column = std::array<F32, 2>;

// The upper byte of each lane. With its exponent moved down by one bit, an E4M3
// value is a half-precision one, denormals included.
HWY_INLINE Column DecodeUpperBytes(I16 lanes) {
  constexpr auto kSignAndFields = static_cast<int16_t>(0xBF80);
  const I16 halves =
      hn::And(hn::ShiftRight<1>(lanes), hn::Set(kI16, kSignAndFields));
  const hn::Half<hn::ScalableTag<int16_t>> half;
  return {hn::PromoteTo(kF32, hn::BitCast(kF16, hn::LowerHalf(half, halves))),
          hn::PromoteTo(kF32, hn::BitCast(kF16, hn::UpperHalf(half, halves)))};
}

// Reads a block as it is packed. Best for one or two inputs.
struct PackedColumns {
  HWY_INLINE std::array<Column, 4> Quad(int64_t quad) {
    if (quad % kStrands == 0) fetcher.Fetch(kWordBytes);
    const auto* words =
        reinterpret_cast<const uint32_t*>(block + (1 + quad) * kWordBytes);
    const U32 left = hn::LoadU(kU32, words);
    const U32 right = hn::LoadU(kU32, words + kLanes);
    const I16 first = hn::OddEven(hn::BitCast(kI16, hn::ShiftLeft<16>(right)),
                                  hn::BitCast(kI16, left));
    const I16 second = hn::OddEven(hn::BitCast(kI16, right),
                                   hn::BitCast(kI16, hn::ShiftRight<16>(left)));
    return {DecodeUpperBytes(hn::ShiftLeft<8>(first)), DecodeUpperBytes(first),
            DecodeUpperBytes(hn::ShiftLeft<8>(second)),
            DecodeUpperBytes(second)};
  }

  const std::byte* block;
  Fetcher fetcher;
};

// The same, decoded once into the first-level cache for many inputs.
struct DecodedColumns {
  const std::array<Column, 4>& Quad(int64_t quad) const { return quads[quad]; }

  std::array<Column, 4> quads[kValues / 4];
};

// Adds the block that starts at column `first_col` to `kRows` rows of the tile.
template <int kRows, typename Columns>
HWY_NOINLINE void AddBlock(Columns& columns, const float* scales, int first_col,
                           const std::byte* const* inputs, float* tile) {
  F32 sums[kRows][2];
  const float* x[kRows];
  AMOEBA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    sums[row][0] = sums[row][1] = hn::Zero(kF32);
    x[row] = reinterpret_cast<const float*>(inputs[row]) + first_col;
  }
  for (int64_t quad = 0; quad < kValues / 4; ++quad) {
    const std::array<Column, 4>& four = columns.Quad(quad);
    AMOEBA_UNROLL
    for (int i = 0; i < 4; ++i) {
      AMOEBA_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const F32 value = hn::Set(kF32, x[row][4 * quad + i]);
        sums[row][0] = hn::MulAdd(four[i][0], value, sums[row][0]);
        sums[row][1] = hn::MulAdd(four[i][1], value, sums[row][1]);
      }
    }
  }
  AMOEBA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    const F32 sides[2] = {hn::ConcatEven(kF32, sums[row][1], sums[row][0]),
                          hn::ConcatOdd(kF32, sums[row][1], sums[row][0])};
    AMOEBA_UNROLL
    for (int side = 0; side < 2; ++side, tile += kLanes) {
      const F32 scale = hn::Mul(hn::LoadU(kF32, scales + side * kLanes),
                                hn::Set(kF32, 256.0f));
      hn::Store(hn::MulAdd(sides[side], scale, hn::Load(kF32, tile)), kF32,
                tile);
    }
  }
}

void MultiplyPanels(const Panels& panels,
                    std::span<const std::byte* const> inputs, float* tiles) {
  const int rows = static_cast<int>(inputs.size());
  DecodedColumns decoded;
  const auto add = [&](const Stretch& stretch) HWY_ATTR {
    PackedColumns packed = {stretch.weights, stretch.fetcher};
    const auto* scales = reinterpret_cast<const float*>(stretch.weights);
    const int col = stretch.first * kValues;
    if (rows == 1) {
      AddBlock<1>(packed, scales, col, inputs.data(), stretch.tile);
    } else if (rows == 2) {
      AddBlock<2>(packed, scales, col, inputs.data(), stretch.tile);
    } else {
      for (int i = 0; i < kValues / 4; ++i) decoded.quads[i] = packed.Quad(i);
      ForEachTile<kFloatRows>(rows, [&](int first, auto size) {
        AddBlock<size>(decoded, scales, col, &inputs[first],
                       stretch.tile + first * kPanelRows);
      });
    }
  };
  WalkPanels(panels, panels.cols / kValues, kBlockBytes, 1, tiles,
             inputs.size() * kPanelRows, add);
}

}  // namespace
}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace amoeba::cpu {

PanelKernel Fp8PanelKernel(InstructionSet set, WeightType type) {
  if (type != WeightType::kFP8) return nullptr;
  return AMOEBA_FOR_INSTRUCTION_SET(set, MultiplyPanels);
}

}  // namespace amoeba::cpu
#endif
