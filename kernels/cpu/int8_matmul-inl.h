// The panel kernel for every quantised type. Highway includes this once for
// each instruction set.
//
// A block's products are summed exactly, in integers, and enter the float total
// in one fixed way. So every path below gives the same bits.

#include <algorithm>
#include <bit>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/panel_walk.h"

#if defined(AMOEBA_KERNELS_CPU_INT8_MATMUL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AMOEBA_KERNELS_CPU_INT8_MATMUL_INL_H_
#undef AMOEBA_KERNELS_CPU_INT8_MATMUL_INL_H_
#else
#define AMOEBA_KERNELS_CPU_INT8_MATMUL_INL_H_
#endif

#include "kernels/cpu/int8_amx-inl.h"
#include "kernels/cpu/int8_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {

// Keeps GCC from regrouping a long chain of integer sums into a tree, whose
// partial results would not fit in registers.
HWY_INLINE void Pin([[maybe_unused]] I32& sum) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(sum.raw));
#endif
}

// Adds four products to each word of `sum`, which starts afresh if `first`.
template <typename Format>
HWY_INLINE void AddProducts(U8 quants, I8 x, bool first, I32& sum) {
  if constexpr (kQuadProducts) {
    if (first && !kStartsCentred<Format>) sum = hn::Zero(kI32);
    if constexpr (kOffsetsBytes) {
      sum = hn::SumOfMulQuadAccumulate(kI32, quants, x, sum);
    } else {
      static_assert(Format::kMaxQuant <= kSignedQuants);
      sum = hn::SumOfMulQuadAccumulate(kI32, hn::BitCast(kI8, quants), x, sum);
    }
  } else {
    if constexpr (Format::kMaxQuant == kSignedQuants) {
      const I8 weights = hn::BitCast(kI8, quants);
      x = hn::IfNegativeThenNegOrUndefIfZero(weights, x);
      quants = hn::BitCast(kU8, hn::Abs(weights));
    }
    const I16 pairs = hn::SatWidenMulPairwiseAdd(kI16, quants, x);
    sum = hn::BitCast(kI32,
                      first ? pairs : hn::Add(pairs, hn::BitCast(kI16, sum)));
  }
  Pin(sum);
}

// What `AddProducts` has summed, in 32 bits and times the group's scale.
template <typename Format, typename Block>
HWY_INLINE I32 ScaleSum(const Block& block, int side, int group, I32 sum) {
  if constexpr (Scales<Format>::kGroups == 1) {
    return kQuadProducts ? sum
                         : hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, sum),
                                                   hn::Set(kI16, 1));
  } else if constexpr (kQuadProducts) {
    return hn::Mul(sum, block.Scale(side, group));
  } else {
    return hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, sum),
                                   hn::BitCast(kI16, block.Scale(side, group)));
  }
}

template <typename Format, int kRows, typename Block>
HWY_INLINE void AddGroup(const Block& block, int group,
                         const InputBlock<Format>* const (&x)[kRows],
                         I32 (&totals)[kRows][2]) {
  constexpr int kQuads = Format::kGroup / 4;
  // The quads that can be summed before 16 bits might overflow.
  constexpr int kSafe =
      std::bit_floor(unsigned{32767 / (2 * 127 * Format::kMaxQuant)});
  constexpr int kRun = kQuadProducts ? kQuads : std::min(kQuads, kSafe);
  I32 sums[kRows][2] = {};
  if constexpr (kStartsCentred<Format>) {
    AMOEBA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      sums[row][0] = sums[row][1] = BroadcastWord(kI32, &x[row]->offset);
    }
  }
  AMOEBA_UNROLL
  for (int i = 0; i < kQuads; ++i) {
    const int quad = group * kQuads + i;
    const U8 quants[2] = {block.Quants(0, quad), block.Quants(1, quad)};
    AMOEBA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const I8 values = BroadcastWord(kI8, x[row]->quants + 4 * quad);
      AMOEBA_UNROLL
      for (int side = 0; side < 2; ++side) {
        AddProducts<Format>(quants[side], values, i % kRun == 0,
                            sums[row][side]);
        if (i % kRun < kRun - 1) continue;
        totals[row][side] =
            hn::Add(totals[row][side],
                    ScaleSum<Format>(block, side, group, sums[row][side]));
        Pin(totals[row][side]);
      }
    }
  }
}

// Adds what factor `which` of a block multiplies to `kRows` rows of the tile.
// Before each group it fetches `fetch_bytes` more.
template <typename Format, int kRows, typename Block>
HWY_INLINE void AddBlock(const Block& block, int which,
                         const InputBlock<Format>* const (&x)[kRows],
                         float* tile, Fetcher& fetcher, int fetch_bytes) {
  I32 totals[kRows][2];
  AMOEBA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    totals[row][0] = totals[row][1] = hn::Zero(kI32);
  }
  if constexpr (Block::kUnroll) {
    AMOEBA_UNROLL
    for (int group = 0; group < Scales<Format>::kGroups; ++group) {
      // A little over one line would otherwise cost two fetches every time.
      const auto due = [&](int groups) {
        const bool whole_lines =
            Scales<Format>::kGroups > 1 && fetch_bytes > 64;
        return RoundUp(groups * fetch_bytes, whole_lines ? 64 : 1);
      };
      fetcher.Fetch(due(group + 1) - due(group));
      AddGroup<Format, kRows>(block, which + group, x, totals);
    }
  } else {
    for (int group = 0; group < Scales<Format>::kGroups; ++group) {
      fetcher.Fetch(fetch_bytes);
      AddGroup<Format, kRows>(block, which + group, x, totals);
    }
  }
  AMOEBA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    AMOEBA_UNROLL
    for (int side = 0; side < 2; ++side, tile += kLanes) {
      const F32 sum =
          BlockProduct<Format>(block, side, which, totals[row][side], *x[row]);
      hn::Store(
          hn::MulAdd(sum, hn::Set(kF32, x[row]->scale), hn::Load(kF32, tile)),
          kF32, tile);
    }
  }
}

// Adds `stretch` to the next `kRows` rows of its tile. `block_at` gives its
// blocks.
template <typename Format, int kRows, typename BlockAt>
HWY_INLINE void AddStretch(Stretch& stretch, const BlockAt& block_at,
                           const std::byte* const* inputs, int fetch_bytes) {
  const InputBlock<Format>* x[kRows];
  AMOEBA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    x[row] = reinterpret_cast<const InputBlock<Format>*>(inputs[row]) +
             stretch.first * kParts<Format>;
  }
  const int blocks =
      Scales<Format>::kGroups > 1 ? 1 : stretch.blocks * kParts<Format>;
  // Copies, which the compiler may keep in registers.
  float* const tile = stretch.tile;
  Fetcher fetcher = stretch.fetcher;
  for (int i = 0; i < blocks; ++i) {
    const auto& block = block_at(i);
    AddBlock<Format, kRows>(block, 0, x, tile, fetcher, fetch_bytes);
    if constexpr (kFactors<Format> == 2) {
      AddBlock<Format, kRows>(block, 1, x, tile, fetcher, 0);
    }
    AMOEBA_UNROLL
    for (int row = 0; row < kRows; ++row) ++x[row];
  }
  stretch.fetcher = fetcher;
  stretch.tile += kRows * kPanelRows;
}

template <typename Format, int kRows>
HWY_NOINLINE void MultiplyFewRows(const Panels& panels,
                                  const std::byte* const* inputs,
                                  float* tiles) {
  constexpr BlockFormat kFormat = FormatOf(Format::kType);
  constexpr int kBytes = kPanelBlockBytes<Format>;
  // This stretch of each strand and the next fit in the first-level cache.
  constexpr int kMost = kFormat.values == 256 ? 1 : 144 / kFormat.bytes;
  WalkPanels(panels, panels.cols / kFormat.values, kBytes, kMost, tiles,
             kRows * kPanelRows, [&](Stretch stretch) HWY_ATTR {
               AddStretch<Format, kRows>(
                   stretch,
                   [&](int i) HWY_ATTR {
                     return PackedBlock<Format>(stretch.weights, i);
                   },
                   inputs,
                   CeilDiv(kBytes, kStrands * kParts<Format> *
                                       Scales<Format>::kGroups));
             });
}

// Whole bytes would only be copied.
template <typename Format>
inline constexpr bool kExpands =
    Format::kType != WeightType::kQ8_0 && Format::kType != WeightType::kINT8;

template <typename Format, int kRows>
HWY_NOINLINE void AddExpanded(Stretch& stretch,
                              const ExpandedBlock<Format>* blocks,
                              const std::byte* const* inputs, int fetch_bytes) {
  const auto block_at = [&](int i) HWY_ATTR -> decltype(auto) {
    if constexpr (kExpands<Format>) {
      return blocks[i];
    } else {
      return PackedBlock<Format>(stretch.weights, i);
    }
  };
  AddStretch<Format, kRows>(stretch, block_at, inputs, fetch_bytes);
}

template <typename Format>
HWY_NOINLINE void MultiplyManyRows(const Panels& panels,
                                   std::span<const std::byte* const> inputs,
                                   float* tiles) {
  constexpr int kValues = FormatOf(Format::kType).values;
  constexpr int kGroups = Scales<Format>::kGroups;
  constexpr int kBytes = kPanelBlockBytes<Format>;
  // As many as leave their sums in registers.
  constexpr int kRows = HWY_TARGET == HWY_AVX3_DL && kGroups == 1 ? 8 : 4;
  const int rows = static_cast<int>(inputs.size());
#if HWY_TARGET == HWY_AVX3_DL
  if constexpr (kInputValues<Format> == 256) {
    if (panels.amx && rows >= kLeastAmxRows) {
      return MultiplyOnAmx<Format>(panels, inputs, tiles);
    }
  }
#endif
  const int fetch_bytes = CeilDiv(
      kBytes, kStrands * CeilDiv(rows, kRows) * kParts<Format> * kGroups);
  ExpandedBlock<Format> expanded[256 / kInputValues<Format>];
  const auto add = [&](Stretch stretch) HWY_ATTR {
    for (int i = 0; kExpands<Format> && i < stretch.blocks * kParts<Format>;
         ++i) {
      expanded[i].Expand(PackedBlock<Format>(stretch.weights, i));
    }
    ForEachTile<kRows>(rows, [&](int first, auto size) {
      AddExpanded<Format, size>(stretch, expanded, &inputs[first], fetch_bytes);
    });
  };
  WalkPanels(panels, panels.cols / kValues, kBytes, 256 / kValues, tiles,
             inputs.size() * kPanelRows, add);
}

template <typename Format>
void MultiplyPanels(const Panels& panels,
                    std::span<const std::byte* const> inputs, float* tiles) {
  // Long blocks have so many scales that more rows would leave no registers.
  constexpr int kFew = Scales<Format>::kGroups > 1 ? 2 : 4;
  if (inputs.size() > kFew)
    return MultiplyManyRows<Format>(panels, inputs, tiles);
  CallWithSize<kFew>(0, static_cast<int>(inputs.size()), [&](int, auto rows) {
    MultiplyFewRows<Format, rows>(panels, inputs.data(), tiles);
  });
}

template <typename Format>
PanelKernel KernelOf([[maybe_unused]] Centring centring) {
  if constexpr (HWY_TARGET == HWY_AVX2 && !kInIntegers<Format> &&
                requires { Format::kCentre; }) {
    if (centring == Centring::kInIntegers)
      return MultiplyPanels<IntegerCentred<Format>>;
  }
  if constexpr (requires { Format::kOnlyExpanded; }) {
    return MultiplyManyRows<Format>;
  } else {
    return MultiplyPanels<Format>;
  }
}

// The kernel of whichever of `Formats` has `type`.
template <typename... Formats>
PanelKernel KernelAmong(WeightType type,
                        Centring centring = Centring::kInFloats) {
  PanelKernel kernel = nullptr;
  ((kernel = Formats::kType == type ? KernelOf<Formats>(centring) : kernel),
   ...);
  return kernel;
}

}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // AMOEBA_KERNELS_CPU_INT8_MATMUL_INL_H_
