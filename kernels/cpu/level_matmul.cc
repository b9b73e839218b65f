// The formats whose nibbles pick one of 16 uneven levels. block_decode.cc has
// their layouts.

#include "kernels/block_decode.h"
#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/level_matmul.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/int8_matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {
namespace {

// IQ4's levels need a whole byte, and VNNI wants it unsigned.
constexpr int kIq4Offset = kOffsetsBytes ? 128 : 0;
constexpr int kIq4MaxQuant = kOffsetsBytes ? 255 : kSignedQuants;

struct Iq4Nl {
  static constexpr WeightType kType = WeightType::kIQ4_NL;
  static constexpr int kGroup = 32;
  static constexpr int kMaxQuant = kIq4MaxQuant;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    return Levels<kIq4Levels, kIq4Offset>(strip.Word(quad % 4), quad / 4);
  }
  static HWY_INLINE Scales<Iq4Nl> ScalesOf(Strip<kType> strip) {
    return Centred<Iq4Nl>(strip.Half(0), kIq4Offset);
  }
};

// Fields `first` to `first + 3` of each word, of `bits` each, in its bytes.
HWY_INLINE U32 SpreadFields(U32 word, int first, int bits) {
  const U32 two_fields = hn::Set(kU32, (1U << 2 * bits) - 1);
  const U32 low = hn::And(hn::ShiftRightSame(word, first * bits), two_fields);
  const U32 high =
      hn::And(hn::ShiftRightSame(word, (first + 2) * bits), two_fields);
  const U32 pairs = hn::Or(low, hn::ShiftLeft<16>(high));
  return ByteField(hn::Or(pairs, hn::ShiftLeftSame(pairs, 8 - bits)), 0, bits);
}

struct Iq4Xs {
  static constexpr WeightType kType = WeightType::kIQ4_XS;
  static constexpr int kGroup = 32;
  static constexpr int kMaxQuant = kIq4MaxQuant;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    return Levels<kIq4Levels, kIq4Offset>(
        strip.Word(1 + quad / 8 * 4 + quad % 4), quad / 4 % 2);
  }
  static HWY_INLINE Scales<Iq4Xs> ScalesOf(Strip<kType> strip) {
    Scales<Iq4Xs> result = Centred<Iq4Xs>(strip.Half(0), kIq4Offset);
    const U32 upper_bits = strip.Widened<uint16_t>(1);
    AMOEBA_UNROLL
    for (int i = 0; i < 2; ++i) {
      result.minimums[i] = result.scales[i] =
          SignedSixBits(SpreadFields(strip.Word(0), 4 * i, 4),
                        hn::ShiftLeft<4>(SpreadFields(upper_bits, 4 * i, 2)));
    }
    return result;
  }
};

struct Mxfp4 {
  static constexpr WeightType kType = WeightType::kMXFP4;
  static constexpr int kGroup = 32;
  static constexpr int kCentre = 12;
  static constexpr int kMaxQuant = 2 * kCentre;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    return Levels<kMxfp4Levels, kCentre>(strip.Word(quad % 4), quad / 4);
  }
  // The levels are doubled, so the exponent is lowered. The two factors that
  // would then be denormal, and so slow, become zero.
  static HWY_INLINE Scales<Mxfp4> ScalesOf(Strip<kType> strip) {
    const U32 one = hn::Set(kU32, 1);
    const U32 exponent = hn::Sub(hn::Max(strip.Widened<uint8_t>(0), one), one);
    return Centred<Mxfp4>(hn::BitCast(kF32, hn::ShiftLeft<23>(exponent)),
                          kCentre);
  }
};

PanelKernel KernelFor(WeightType type, Centring centring) {
  return KernelAmong<Iq4Nl, Iq4Xs, Mxfp4>(type, centring);
}

}  // namespace
}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace amoeba::cpu {

PanelKernel LevelPanelKernel(InstructionSet set, WeightType type,
                             Centring centring) {
  return AMOEBA_FOR_INSTRUCTION_SET(set, KernelFor)(type, centring);
}

}  // namespace amoeba::cpu
#endif
