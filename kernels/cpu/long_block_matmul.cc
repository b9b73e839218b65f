// The formats with blocks of 256 weights of four to six bits. block_decode.cc
// has their layouts.

#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/long_block_matmul.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/int8_matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {
namespace {

// Words 0 to 2 hold a 6-bit scale and a 6-bit minimum for each of 8 groups.
template <typename Format>
HWY_INLINE Scales<Format> SixBitScales(Strip<Format::kType> strip) {
  const U32 scales = strip.Word(0);
  const U32 minimums = strip.Word(1);
  const U32 nibbles = strip.Word(2);
  return {strip.Half(0),
          strip.Half(1),
          {ByteField(scales, 0, 6),
           hn::Or(ByteField(nibbles, 0, 4), ByteField(scales, 6, 2, 4))},
          {ByteField(minimums, 0, 6),
           hn::Or(ByteField(nibbles, 4, 4), ByteField(minimums, 6, 2, 4))}};
}

struct Q4K {
  static constexpr WeightType kType = WeightType::kQ4_K;
  static constexpr int kGroup = 32;
  static constexpr int kMaxQuant = 15;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    return hn::BitCast(kU8, Striped<4>(strip, 3, quad));
  }
  static HWY_INLINE Scales<Q4K> ScalesOf(Strip<kType> strip) {
    return SixBitScales<Q4K>(strip);
  }
};

struct Q5K {
  static constexpr WeightType kType = WeightType::kQ5_K;
  static constexpr int kGroup = 32;
  static constexpr int kMaxQuant = 31;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    const U32 fifth = ByteField(strip.Word(3 + quad % 8), quad / 8, 1, 4);
    return hn::BitCast(kU8, hn::Or(Striped<4>(strip, 11, quad), fifth));
  }
  static HWY_INLINE Scales<Q5K> ScalesOf(Strip<kType> strip) {
    return SixBitScales<Q5K>(strip);
  }
};

struct Q6K {
  static constexpr WeightType kType = WeightType::kQ6_K;
  static constexpr int kGroup = 16;
  static constexpr int kCentre = 32;
  static constexpr int kMaxQuant = 63;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    const int half = quad / 32;
    const U32 low =
        ByteField(strip.Word(half * 16 + quad % 16), quad / 16 % 2 * 4, 4);
    const U32 high =
        ByteField(strip.Word(32 + half * 8 + quad % 8), quad / 8 % 4 * 2, 2, 4);
    return hn::BitCast(kU8, hn::Or(low, high));
  }
  // The quants are offset by 32, so each group's minimum is 32 times its scale.
  static HWY_INLINE Scales<Q6K> ScalesOf(Strip<kType> strip) {
    const F32 factor = strip.Half(0);
    const std::array scales = {strip.Word(48), strip.Word(49), strip.Word(50),
                               strip.Word(51)};
    return {factor, hn::Mul(factor, hn::Set(kF32, float{kCentre})), scales,
            scales};
  }
};

PanelKernel KernelFor(WeightType type, Centring centring) {
  return KernelAmong<Q4K, Q5K, Q6K>(type, centring);
}

}  // namespace
}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace amoeba::cpu {

PanelKernel LongBlockPanelKernel(InstructionSet set, WeightType type,
                                 Centring centring) {
  return AMOEBA_FOR_INSTRUCTION_SET(set, KernelFor)(type, centring);
}

}  // namespace amoeba::cpu
#endif
