// The formats that the reader joins from the parts of a file: NVFP4, INT4 and
// INT8. weight_type.h has their layouts.

#include "kernels/block_decode.h"
#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/joined_matmul.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/int8_matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {
namespace {

template <WeightType kOwnType>
struct Nvfp4 {
  static constexpr WeightType kType = kOwnType;
  static constexpr int kGroup = 16;
  static constexpr int kCentre = 12;
  static constexpr int kMaxQuant = 2 * kCentre;
  static constexpr bool kCentresInIntegers = true;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    constexpr int kFirst = 1 + FormatOf(kType).values / 64;
    return Levels<kMxfp4Levels, kCentre>(
        strip.Word(kFirst + 4 * strip.part + quad % 4), quad / 4);
  }
  static HWY_INLINE Scales<Nvfp4> ScalesOf(Strip<kType> strip) {
    const F32 factor =
        hn::Mul(hn::BitCast(kF32, strip.Word(0)), hn::Set(kF32, 0.5f));
    const U32 codes =
        hn::ShiftRightSame(strip.Word(1 + strip.part / 2), strip.part % 2 * 16);
    Scales<Nvfp4> result = Centred<Nvfp4>(
        hn::Mul(factor, Scale(hn::ShiftLeft<20>(codes))), kCentre);
    result.later_factors[0] = hn::Mul(factor, Scale(hn::ShiftLeft<12>(codes)));
    return result;
  }
  // `UnsignedFp8` of bits 20 to 26.
  static HWY_INLINE F32 Scale(U32 bits) {
    const F32 normal =
        hn::BitCast(kF32, hn::Add(hn::And(bits, hn::Set(kU32, 0x7F << 20)),
                                  hn::Set(kU32, 120 << 23)));
    return hn::Min(
        normal, hn::MulSub(normal, hn::Set(kF32, 2), hn::Set(kF32, 0x1p-6f)));
  }
};

// Each row's quants are moved so that they all have one centre.
template <WeightType kOwnType>
struct Int4 {
  static constexpr WeightType kType = kOwnType;
  static constexpr int kGroup = 32;
  static constexpr int kCentre = 15;
  static constexpr int kMaxQuant = 2 * kCentre;
  static constexpr bool kCentresInIntegers = true;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    const U32 shift =
        hn::AndNot(strip.template Widened<uint8_t>(0), hn::Set(kU32, kCentre));
    return hn::BitCast(
        kU8, hn::Add(ByteField(strip.Word(1 + 4 * strip.part + quad % 4),
                               quad / 4 * 4, 4),
                     hn::Mul(shift, hn::Set(kU32, 0x01010101))));
  }
  static HWY_INLINE Scales<Int4> ScalesOf(Strip<kType> strip) {
    return Centred<Int4>(hn::BitCast(kF32, strip.Word(0)), kCentre);
  }
};

struct Int4Brain {
  static constexpr WeightType kType = WeightType::kINT4_BF16;
  static constexpr int kGroup = 32;
  static constexpr int kCentre = 8;
  static constexpr int kMaxQuant = 15;
  static constexpr bool kCentresInIntegers = true;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    return hn::BitCast(kU8, ByteField(strip.Word(quad % 4), quad / 4 * 4, 4));
  }
  static HWY_INLINE Scales<Int4Brain> ScalesOf(Strip<kType> strip) {
    return Centred<Int4Brain>(
        hn::BitCast(kF32, hn::ShiftLeft<16>(strip.Widened<uint16_t>(0))),
        kCentre);
  }
};

struct Int8 {
  static constexpr WeightType kType = WeightType::kINT8;
  static constexpr int kGroup = 32;
  // VNNI wants unsigned quants, so they are offset by 128 for it.
  static constexpr int kMaxQuant = kOffsetsBytes ? 255 : kSignedQuants;

  static HWY_INLINE U8 Quants(Strip<kType> strip, int quad) {
    const U8 quants = hn::BitCast(kU8, strip.Word(1 + quad));
    return kOffsetsBytes ? hn::Xor(quants, hn::Set(kU8, 128)) : quants;
  }
  static HWY_INLINE Scales<Int8> ScalesOf(Strip<kType> strip) {
    return Centred<Int8>(hn::BitCast(kF32, strip.Word(0)), 128);
  }
};

PanelKernel KernelFor(WeightType type) {
  using enum WeightType;
  return KernelAmong<Nvfp4<kNVFP4>, Nvfp4<kNVFP4_256>, Int4<kINT4>,
                     Int4<kINT4_128>, Int4Brain, Int8>(type);
}

}  // namespace
}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace amoeba::cpu {

PanelKernel JoinedPanelKernel(InstructionSet set, WeightType type) {
  return AMOEBA_FOR_INSTRUCTION_SET(set, KernelFor)(type);
}

}  // namespace amoeba::cpu
#endif
