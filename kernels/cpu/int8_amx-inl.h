// Blocks of 256 weights on the matrix unit, for many inputs. It makes the same
// integer sums as the vector kernels, and the same code scales them. Shorter
// blocks gain nothing, as their sums must leave the unit too often. Highway
// includes this once for each instruction set.

#include <algorithm>

#include "kernels/cpu/amx.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/panel_walk.h"

#if defined(AMOEBA_KERNELS_CPU_INT8_AMX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AMOEBA_KERNELS_CPU_INT8_AMX_INL_H_
#undef AMOEBA_KERNELS_CPU_INT8_AMX_INL_H_
#else
#define AMOEBA_KERNELS_CPU_INT8_AMX_INL_H_
#endif

#include "kernels/cpu/int8_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3_DL

// Fewer are quicker with vectors.
inline constexpr int kLeastAmxRows = 15;

// Between two quads of weights, and two rows of sums.
inline constexpr int kPanelStride = 4 * kPanelRows;

// Multiplies a long block's quants by their group scales, so that one sum can
// cross groups. The products' low bytes replace the quants.
template <typename Format>
HWY_INLINE void FoldScales(ExpandedBlock<Format>& block, U8* high_bytes) {
  constexpr int kQuads = Format::kGroup / 4;
  const U8 swap = hn::Xor(hn::Iota(kU8, 0), hn::Set(kU8, 1));
  constexpr uint64_t kEven = 0x5555555555555555;
  U8* quants = block.quants();
  for (int group = 0; group < Scales<Format>::kGroups; ++group) {
    AMOEBA_UNROLL
    for (int side = 0; side < 2; ++side) {
      const U32 scale = hn::BitCast(kU32, block.Scale(side, group));
      const I8 for_even = hn::BitCast(kI8, PickBytes(scale, 0x80008000));
      const I8 for_odd = hn::BitCast(kI8, PickBytes(scale, 0x00800080));
      AMOEBA_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) {
        const int i = 2 * (group * kQuads + quad) + side;
        const I16 even = hn::SatWidenMulPairwiseAdd(kI16, quants[i], for_even);
        const I16 odd = hn::SatWidenMulPairwiseAdd(kI16, quants[i], for_odd);
        quants[i].raw =
            _mm512_mask_shuffle_epi8(even.raw, ~kEven, odd.raw, swap.raw);
        high_bytes[i].raw =
            _mm512_mask_shuffle_epi8(odd.raw, kEven, even.raw, swap.raw);
      }
    }
  }
}

// Adds one block to the tile. While the unit sums 16 rows, the vectors
// scale the 16 before them. The sums of rows past the last are dropped.
template <typename Format>
HWY_INLINE void AddOnAmx(const Amx& amx, ExpandedBlock<Format>& block,
                         const Int8Block<256>* x, int rows, Stretch stretch) {
  constexpr int kSteps = 4;
  constexpr int kStepVectors = 2 * kAmxRows;
  U8 high[kSteps * kStepVectors];
  FoldScales(block, high);
  const U8* low = block.quants();
  I32 sums[2][kAmxRows][2];
  const int fetch_bytes =
      CeilDiv(kPanelBlockBytes<Format>,
              kStrands * kSteps * (CeilDiv(rows, kAmxRows) + 1));
  for (int first = 0; first < rows + kAmxRows; first += kAmxRows) {
    amx.Zero<0>();
    amx.Zero<1>();
    amx.Zero<2>();
    amx.Zero<3>();
    for (int step = 0; step < kSteps; ++step) {
      stretch.fetcher.Fetch<2>(fetch_bytes);
      if (first < rows) {
        amx.Load<4>(x[first].quants + 64 * step, sizeof *x);
        amx.Load<6>(low + step * kStepVectors, kPanelStride);
        amx.AddBytes<0, 4, 6, false>();
        amx.Load<7>(low + step * kStepVectors + 1, kPanelStride);
        amx.AddBytes<1, 4, 7, false>();
        amx.Load<5>(high + step * kStepVectors, kPanelStride);
        amx.AddBytes<2, 4, 5, true>();
        amx.Load<6>(high + step * kStepVectors + 1, kPanelStride);
        amx.AddBytes<3, 4, 6, true>();
      }
      if (first == 0) continue;
      const int begin = first - kAmxRows + step * (kAmxRows / kSteps);
      for (int row = begin; row < std::min(rows, begin + kAmxRows / kSteps);
           ++row) {
        const Int8Block<256>& input = x[row];
        AMOEBA_UNROLL
        for (int side = 0; side < 2; ++side) {
          const I32 total =
              hn::Add(sums[0][row % kAmxRows][side],
                      hn::ShiftLeft<8>(sums[1][row % kAmxRows][side]));
          float* out = stretch.tile + row * kPanelRows + side * kLanes;
          hn::Store(
              hn::MulAdd(BlockProduct<Format>(block, side, 0, total, input),
                         hn::Set(kF32, input.scale), hn::Load(kF32, out)),
              kF32, out);
        }
      }
    }
    if (first >= rows) break;
    amx.Store<0>(&sums[0][0][0], kPanelStride);
    amx.Store<1>(&sums[0][0][1], kPanelStride);
    amx.Store<2>(&sums[1][0][0], kPanelStride);
    amx.Store<3>(&sums[1][0][1], kPanelStride);
  }
}

template <typename Format>
HWY_NOINLINE void MultiplyOnAmx(const Panels& panels,
                                std::span<const std::byte* const> inputs,
                                float* tiles) {
  const Amx amx;
  Int8Block<256> x[kTileRows];
  ExpandedBlock<Format> block;
  const auto add = [&](Stretch stretch) HWY_ATTR {
    // The unit needs its rows evenly spaced.
    for (size_t row = 0; stretch.tile == tiles && row < inputs.size(); ++row) {
      x[row] =
          reinterpret_cast<const Int8Block<256>*>(inputs[row])[stretch.first];
    }
    block.Expand(PackedBlock<Format>(stretch.weights, 0));
    AddOnAmx(amx, block, x, static_cast<int>(inputs.size()), stretch);
  };
  WalkPanels(panels, panels.cols / 256, kPanelBlockBytes<Format>, 1, tiles,
             inputs.size() * kPanelRows, add);
}

#endif

}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // AMOEBA_KERNELS_CPU_INT8_AMX_INL_H_
