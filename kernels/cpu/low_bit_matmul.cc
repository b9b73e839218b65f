// The formats with two or three bits to a weight. block_decode.cc has their
// layouts.

#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/low_bit_matmul.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/int8_matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {
namespace {

struct Q2K {
  static constexpr WeightType kType = WeightType::kQ2_K;
  static constexpr int kGroup = 16;
  static constexpr int kMaxQuant = 3;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    return hn::BitCast(kU8, Striped<2>(strip, 4, quad));
  }
  static HWY_INLINE Scales<Q2K> ScalesOf(Strip<kType> strip) {
    Scales<Q2K> result = {strip.Half(0), strip.Half(1)};
    AMOEBA_UNROLL
    for (int i = 0; i < 4; ++i) {
      result.scales[i] = ByteField(strip.Word(i), 0, 4);
      result.minimums[i] = ByteField(strip.Word(i), 4, 4);
    }
    return result;
  }
};

struct Q3K {
  static constexpr WeightType kType = WeightType::kQ3_K;
  static constexpr int kGroup = 16;
  static constexpr int kCentre = 4;
  static constexpr int kMaxQuant = 7;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    const U32 third = ByteField(strip.Word(quad % 8), quad / 8, 1, 2);
    return hn::BitCast(kU8, hn::Or(Striped<2>(strip, 8, quad), third));
  }
  // The quants are offset by 4, so each group's minimum is 4 times its scale.
  static HWY_INLINE Scales<Q3K> ScalesOf(Strip<kType> strip) {
    Scales<Q3K> result = Centred<Q3K>(strip.Half(0), kCentre);
    AMOEBA_UNROLL
    for (int i = 0; i < 4; ++i) {
      result.minimums[i] = result.scales[i] =
          SignedSixBits(ByteField(strip.Word(24 + i % 2), i / 2 * 4, 4),
                        ByteField(strip.Word(26), 2 * i, 2, 4));
    }
    return result;
  }
};

PanelKernel KernelFor(WeightType type, Centring centring) {
  return KernelAmong<Q2K, Q3K>(type, centring);
}

}  // namespace
}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace amoeba::cpu {

PanelKernel LowBitPanelKernel(InstructionSet set, WeightType type,
                              Centring centring) {
  return AMOEBA_FOR_INSTRUCTION_SET(set, KernelFor)(type, centring);
}

}  // namespace amoeba::cpu
#endif
