// How the kernels read a block of quantised weights, and scale its integer
// sums. Highway includes this once for each instruction set.
//
// A format describes its weights as
//   factor * group scale * quant - minimum factor * group minimum
// and says how to read those parts from a packed block:
//
//   struct Format {
//     static constexpr WeightType kType;
//     static constexpr int kGroup;     // Values that share a group scale.
//     static constexpr int kMaxQuant;  // Or `kSignedQuants`.
//     // Only if the minimum factor is always this many times the factor.
//     static constexpr int kCentre;
//     // Present if it has `Centring::kInIntegers` on every machine.
//     static constexpr bool kCentresInIntegers;
//     // Present if decoding takes so long that no path should repeat its code.
//     // It then has `EightQuants`, for eight i of a run of 32 values, instead
//     of `Quants`. static constexpr bool kOnlyExpanded;
//     // Values 4 * quad to 4 * quad + 3 of each lane's row.
//     static U8 Quants(Strip<kType> strip, int quad);
//     static Scales<Format> ScalesOf(Strip<kType> strip);
//   };
//
// A block that is longer than those of its inputs is cut into parts of their
// length, and below each part counts as a block. A short one with groups of 16
// has a factor for each, and counts as two.

#include <array>

#include "kernels/cpu/kernels.h"
#include "kernels/packing.h"

#if defined(AMOEBA_KERNELS_CPU_INT8_BLOCKS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AMOEBA_KERNELS_CPU_INT8_BLOCKS_INL_H_
#undef AMOEBA_KERNELS_CPU_INT8_BLOCKS_INL_H_
#else
#define AMOEBA_KERNELS_CPU_INT8_BLOCKS_INL_H_
#endif

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {

// VNNI and Arm add four byte products into 32 bits at once. Otherwise x86 adds
// two into 16 bits, and those sums are widened as late as overflow allows. The
// portable build follows VNNI's path, so that every machine tests both.
inline constexpr bool kQuadProducts =
    HWY_TARGET != HWY_AVX2 && HWY_TARGET != HWY_AVX3;

// VNNI wants unsigned quants, so signed bytes are offset by 128 for it.
inline constexpr bool kOffsetsBytes =
    kQuadProducts && HWY_TARGET != HWY_NEON_BF16;

// A `kMaxQuant` for quants that are signed bytes, and so need no minimum.
inline constexpr int kSignedQuants = 128;

// One block of half a panel: a vector's worth of rows.
template <WeightType kType>
struct Strip {
  U32 Word(int index) const {
    return hn::LoadU(kU32, reinterpret_cast<const uint32_t*>(block) +
                               (index * kPanelRows + side * kLanes));
  }
  F32 Half(int index) const {
    return LoadHalves(
        reinterpret_cast<const uint16_t*>(block) +
        ((FieldsOf(kType).words * 2 + index) * kPanelRows + side * kLanes));
  }
  // The same field, or a block's only byte, as an integer.
  template <typename Field>
  U32 Widened(int index) const {
    const auto* fields = reinterpret_cast<const Field*>(
        block + FieldsOf(kType).words * 4 * kPanelRows);
    return hn::PromoteTo(
        kU32, hn::LoadU(hn::Rebind<Field, hn::ScalableTag<uint32_t>>(),
                        fields + (index * kPanelRows + side * kLanes)));
  }

  const std::byte* block;
  int side;
  int part;
};

template <typename Format>
inline constexpr int kInputValues = Int8BlockValues(Format::kType);
template <typename Format>
inline constexpr int kParts =
    FormatOf(Format::kType).values / kInputValues<Format>;
template <typename Format>
inline constexpr int kFactors =
    kInputValues<Format> == 32 ? 32 / Format::kGroup : 1;
template <typename Format>
inline constexpr bool kInIntegers = requires { Format::kCentresInIntegers; };
// Sums start from what takes the quants' offset off, which costs nothing.
template <typename Format>
inline constexpr bool kStartsCentred =
    kOffsetsBytes && Format::kType == WeightType::kQ8_0;

// From each byte of `word`, `count` bits move from bit `from` to bit `to`.
HWY_INLINE U32 ByteField(U32 word, int from, int count, int to = 0) {
  if (from > to) word = hn::ShiftRightSame(word, from - to);
  if (from < to) word = hn::ShiftLeftSame(word, to - from);
  return hn::And(word, hn::Set(kU32, 0x01010101U * ((1 << count) - 1) << to));
}

// From `first_word` on, each 32 values take one field of `kBits` from every
// byte of a run of 8 words.
template <int kBits, WeightType kType>
HWY_INLINE U32 Striped(Strip<kType> strip, int first_word, int quad) {
  constexpr int kPerByte = 8 / kBits;
  return ByteField(
      strip.Word(first_word + quad / (8 * kPerByte) * 8 + quad % 8),
      quad / 8 % kPerByte * kBits, kBits);
}

// `kOffset` plus the levels that the low or high nibbles of `word` pick.
template <const std::array<int8_t, 16>& kLevels, int kOffset>
HWY_INLINE U8 Levels(U32 word, int nibble) {
  alignas(16) static constexpr auto kTable = [] {
    std::array<uint8_t, 16> table = {};
    for (int i = 0; i < 16; ++i) table[i] = kLevels[i] + kOffset;
    return table;
  }();
  return hn::TableLookupBytes(hn::LoadDup128(kU8, kTable.data()),
                              hn::BitCast(kU8, ByteField(word, nibble * 4, 4)));
}

// Each word is rebuilt from its own bytes: byte i of `pattern` picks byte i.
HWY_INLINE U32 PickBytes(U32 words, uint32_t pattern) {
  return hn::TableLookupBytes(
      words,
      hn::Dup128VecFromValues(kU32, pattern, pattern + 0x04040404,
                              pattern + 0x08080808, pattern + 0x0C0C0C0C));
}

// Signed bytes `low` and `high` of each word, as its two 16-bit halves.
HWY_INLINE I16 WidenBytes(U32 words, int low, int high) {
  return hn::ShiftRight<8>(
      hn::BitCast(kI16, PickBytes(words, low << 8 | high << 24)));
}

template <typename Format>
struct Scales {
  static constexpr int kGroups =
      kInputValues<Format> / Format::kGroup / kFactors<Format>;

  F32 factor;
  F32 minimum_factor;
  // Signed bytes, four groups to a word. A block of one group has neither.
  std::array<U32, kGroups / 4> scales;
  std::array<U32, kGroups / 4> minimums;
  std::array<F32, kFactors<Format> - 1> later_factors;
};

// Weights of the form factor * (quant - offset). Any group scales are left to
// the caller, who makes them the minimums too.
template <typename Format>
HWY_INLINE Scales<Format> Centred(F32 factor, float offset) {
  return {factor, hn::Mul(factor, hn::Set(kF32, offset))};
}

// Group scales from the two parts of their six bits, which are offset by 32.
HWY_INLINE U32 SignedSixBits(U32 low, U32 high) {
  return hn::BitCast(
      kU32, hn::Sub(hn::BitCast(kU8, hn::Or(low, high)), hn::Set(kU8, 32)));
}

template <typename Format>
inline constexpr int kPanelBlockBytes =
    FormatOf(Format::kType).bytes * kPanelRows;

// Reads a panel's block as it is packed. Best for a few inputs.
template <typename Format>
class PackedBlock {
 public:
  static constexpr bool kUnroll = true;

  // Block `index` from `blocks` on.
  HWY_INLINE PackedBlock(const std::byte* blocks, unsigned index)
      : block_(blocks + index / kParts<Format> * kPanelBlockBytes<Format>),
        part_(static_cast<int>(index % kParts<Format>)),
        scales_{Format::ScalesOf({block_, 0, part_}),
                Format::ScalesOf({block_, 1, part_})} {}

  HWY_INLINE U8 Quants(int side, int quad) const {
    return Format::Quants({block_, side, part_}, quad);
  }
  HWY_INLINE std::array<U8, 2> EightQuants(int side, int run, int i) const {
    return Format::EightQuants({block_, side, part_}, run, i);
  }
  // In the form that `ScaleSum` takes.
  HWY_INLINE I32 Scale(int side, int group) const {
    const I32 twice = hn::BitCast(
        kI32,
        WidenBytes(scales_[side].scales[group / 4], group % 4, group % 4));
    return kQuadProducts ? hn::ShiftRight<16>(twice) : twice;
  }
  // Of groups 2 * pair and 2 * pair + 1.
  HWY_INLINE I16 Minimums(int side, int pair) const {
    return WidenBytes(scales_[side].minimums[pair / 2], pair % 2 * 2,
                      pair % 2 * 2 + 1);
  }
  HWY_INLINE F32 Factor(int side, int which) const {
    return which == 0 ? scales_[side].factor
                      : scales_[side].later_factors[which - 1];
  }
  HWY_INLINE F32 MinimumFactor(int side) const {
    return scales_[side].minimum_factor;
  }

 private:
  const std::byte* block_;
  int part_;
  Scales<Format> scales_[2];
};

// The same, expanded once into the first-level cache for many inputs.
template <typename Format>
class ExpandedBlock {
 public:
  static constexpr bool kUnroll = false;

  // An implicit one would be compiled for another target than Arm's vectors'.
  HWY_ATTR ExpandedBlock() = default;

  HWY_INLINE void Expand(const PackedBlock<Format>& packed) {
    if constexpr (requires { Format::kOnlyExpanded; }) {
#pragma GCC unroll 1
      for (int side = 0; side < 2; ++side) {
        // Unrolled, it would overflow the processor's cache of decoded code.
#pragma GCC unroll 1
        for (int run = 0; run < kQuads / 8; ++run) {
          AMOEBA_UNROLL
          for (int quad = 0; quad < 8; quad += 2) {
            const auto both = packed.EightQuants(side, run, quad / 2);
            quants_[8 * run + quad][side] = both[0];
            quants_[8 * run + quad + 1][side] = both[1];
          }
        }
      }
    } else {
      ExpandQuants(packed, 0);
      ExpandQuants(packed, 1);
    }
    AMOEBA_UNROLL
    for (int side = 0; side < 2; ++side) {
      if constexpr (kGroups > 1) {
        AMOEBA_UNROLL
        for (int group = 0; group < kGroups; ++group) {
          scales_[group][side] = packed.Scale(side, group);
          if (group % 2 == 0) {
            minimums_[group / 2][side] = packed.Minimums(side, group / 2);
          }
        }
      }
      for (int which = 0; which < kFactors<Format>; ++which) {
        factor_[which][side] = packed.Factor(side, which);
      }
      minimum_factor_[side] = packed.MinimumFactor(side);
    }
  }

  // [quads][sides].
  U8* quants() { return quants_[0]; }

  U8 Quants(int side, int quad) const { return quants_[quad][side]; }
  I32 Scale(int side, int group) const { return scales_[group][side]; }
  I16 Minimums(int side, int pair) const { return minimums_[pair][side]; }
  F32 Factor(int side, int which) const { return factor_[which][side]; }
  F32 MinimumFactor(int side) const { return minimum_factor_[side]; }

 private:
  static constexpr int kQuads = kInputValues<Format> / 4;
  static constexpr int kGroups = Scales<Format>::kGroups;

  // Two quads at a time, so that no store comes between steps that they share.
  HWY_INLINE void ExpandQuants(const PackedBlock<Format>& packed, int side) {
#if HWY_TARGET != HWY_STATIC_TARGET  // Where byte lookups would be long code.
    AMOEBA_UNROLL
#endif
    for (int quad = 0; quad < kQuads; quad += 2) {
      const U8 second = packed.Quants(side, quad + 1);
      quants_[quad][side] = packed.Quants(side, quad);
      quants_[quad + 1][side] = second;
    }
  }

  U8 quants_[kQuads][2];
  I32 scales_[kGroups][2];
  I16 minimums_[(kGroups + 1) / 2][2];
  F32 factor_[kFactors<Format>][2];
  F32 minimum_factor_[2];
};

template <typename Format>
using InputBlock = Int8Block<kInputValues<Format>>;

// The sum over a block of group minimum * input.
template <typename Format, typename Block>
HWY_INLINE I32 SumOfMinimums(const Block& block, int side,
                             const InputBlock<Format>& x) {
  const int16_t* sums = Format::kGroup == 16 ? x.sums_of_16 : x.sums_of_32;
  I32 total = hn::Zero(kI32);
  AMOEBA_UNROLL
  for (int pair = 0; pair < Scales<Format>::kGroups / 2; ++pair) {
    total = hn::Add(
        total, hn::WidenMulPairwiseAdd(kI32, block.Minimums(side, pair),
                                       BroadcastWord(kI16, sums + 2 * pair)));
  }
  return total;
}

// What the offset of unsigned quants adds to the sum for one factor.
template <typename Format, typename Block>
HWY_INLINE I32 SumOfCentres(const Block& block, int side, int which,
                            const InputBlock<Format>& x) {
  if constexpr (Scales<Format>::kGroups == 1) {
    const int both = kFactors<Format> == 1 ? 0x10001 : 1 << 16 * which;
    return hn::WidenMulPairwiseAdd(
        kI32, BroadcastWord(kI16, x.sums_of_16),
        hn::BitCast(kI16, hn::Set(kI32, both * Format::kCentre)));
  } else {
    return hn::Mul(SumOfMinimums<Format>(block, side, x),
                   hn::Set(kI32, Format::kCentre));
  }
}

// `Format`, with `Centring::kInIntegers`.
template <typename Format>
struct IntegerCentred : Format {
  static constexpr bool kCentresInIntegers = true;

  static HWY_INLINE Scales<IntegerCentred> ScalesOf(
      Strip<Format::kType> strip) {
    const Scales<Format> it = Format::ScalesOf(strip);
    return {it.factor, it.minimum_factor, it.scales, it.minimums};
  }
};

// A block's product with the quants of `x`, given that of its own quants.
template <typename Format, typename Block>
HWY_INLINE F32 BlockProduct(const Block& block, int side, int which, I32 total,
                            const InputBlock<Format>& x) {
  if constexpr (kInIntegers<Format>) {
    total = hn::Sub(total, SumOfCentres<Format>(block, side, which, x));
  }
  const F32 sum =
      hn::Mul(block.Factor(side, which), hn::ConvertTo(kF32, total));
  if constexpr (kInIntegers<Format> || kStartsCentred<Format> ||
                Format::kMaxQuant == kSignedQuants) {
    return sum;
  } else if constexpr (Scales<Format>::kGroups == 1) {
    return hn::NegMulAdd(block.MinimumFactor(side), hn::Set(kF32, x.sum), sum);
  } else {
    return hn::NegMulAdd(
        block.MinimumFactor(side),
        hn::ConvertTo(kF32, SumOfMinimums<Format>(block, side, x)), sum);
  }
}

}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // AMOEBA_KERNELS_CPU_INT8_BLOCKS_INL_H_
