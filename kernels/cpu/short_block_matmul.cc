// The formats with blocks of 32 evenly spaced weights. block_decode.cc has
// their layouts.

#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/short_block_matmul.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/int8_matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {
namespace {

// A word of fifth bits, then four words of nibbles.
template <WeightType kType>
HWY_INLINE U8 FiveBitQuants(Strip<kType> strip, int quad) {
  const U8 nibbles =
      hn::BitCast(kU8, ByteField(strip.Word(1 + quad % 4), quad / 4 * 4, 4));
  const U8 bits =
      hn::BitCast(kU8, PickBytes(strip.Word(0), 0x01010101U * (quad / 2)));
  const U8 wanted =
      hn::BitCast(kU8, hn::Set(kU32, 0x08040201U << quad % 2 * 4));
  return hn::Or(
      nibbles, hn::IfThenElseZero(hn::TestBit(bits, wanted), hn::Set(kU8, 16)));
}

struct Q8 {
  static constexpr WeightType kType = WeightType::kQ8_0;
  static constexpr int kGroup = 32;
  static constexpr int kMaxQuant = kOffsetsBytes ? 255 : kSignedQuants;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    const U8 quants = hn::BitCast(kU8, strip.Word(quad));
    return kOffsetsBytes ? hn::Xor(quants, hn::Set(kU8, 128)) : quants;
  }
  static HWY_INLINE Scales<Q8> ScalesOf(Strip<kType> strip) {
    return Centred<Q8>(strip.Half(0), 128);
  }
};

struct Q4 {
  static constexpr WeightType kType = WeightType::kQ4_0;
  static constexpr int kGroup = 32;
  static constexpr int kCentre = 8;
  static constexpr int kMaxQuant = 15;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    return hn::BitCast(kU8, ByteField(strip.Word(quad % 4), quad / 4 * 4, 4));
  }
  static HWY_INLINE Scales<Q4> ScalesOf(Strip<kType> strip) {
    return Centred<Q4>(strip.Half(0), kCentre);
  }
};

struct Q4WithMinimum {
  static constexpr WeightType kType = WeightType::kQ4_1;
  static constexpr int kGroup = 32;
  static constexpr int kMaxQuant = 15;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    return hn::BitCast(kU8, ByteField(strip.Word(quad % 4), quad / 4 * 4, 4));
  }
  static HWY_INLINE Scales<Q4WithMinimum> ScalesOf(Strip<kType> strip) {
    return {strip.Half(0), hn::Neg(strip.Half(1))};
  }
};

struct Q5 {
  static constexpr WeightType kType = WeightType::kQ5_0;
  static constexpr int kGroup = 32;
  static constexpr int kCentre = 16;
  static constexpr int kMaxQuant = 31;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    return FiveBitQuants(strip, quad);
  }
  static HWY_INLINE Scales<Q5> ScalesOf(Strip<kType> strip) {
    return Centred<Q5>(strip.Half(0), kCentre);
  }
};

struct Q5WithMinimum {
  static constexpr WeightType kType = WeightType::kQ5_1;
  static constexpr int kGroup = 32;
  static constexpr int kMaxQuant = 31;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    return FiveBitQuants(strip, quad);
  }
  static HWY_INLINE Scales<Q5WithMinimum> ScalesOf(Strip<kType> strip) {
    return {strip.Half(0), hn::Neg(strip.Half(1))};
  }
};

PanelKernel KernelFor(WeightType type, Centring centring) {
  return KernelAmong<Q8, Q4, Q4WithMinimum, Q5, Q5WithMinimum>(type, centring);
}

}  // namespace
}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace amoeba::cpu {

PanelKernel ShortBlockPanelKernel(InstructionSet set, WeightType type,
                                  Centring centring) {
  return AMOEBA_FOR_INSTRUCTION_SET(set, KernelFor)(type, centring);
}

}  // namespace amoeba::cpu
#endif
