// The formats of codebook_formats.h.

#include <cstring>
#include <type_traits>

#include "kernels/codebook_formats.h"
#include "kernels/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/codebook_matmul.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/int8_matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX2
// On the machines that have only AVX2, loading one lane at a time takes far
// less time than the gather instruction. `number` gives each lane's place.
template <typename Number>
HWY_INLINE U32 LookUp(const uint32_t* table, const Number& number) {
  const auto all = [&](int lane) HWY_ATTR __attribute__((always_inline)) {
    return _mm256_castps_si256(_mm256_broadcast_ss(
        reinterpret_cast<const float*>(table + number(lane))));
  };
  const auto pair = [&](int lane) HWY_ATTR __attribute__((always_inline)) {
    return _mm256_blend_epi32(all(lane), all(lane + 1), 0xAA);
  };
  return U32{_mm256_blend_epi32(_mm256_blend_epi32(pair(0), pair(2), 0xCC),
                                _mm256_blend_epi32(pair(4), pair(6), 0xCC),
                                0xF0)};
}
#endif

template <WeightType kOwnType>
struct Entries {
  static constexpr WeightType kType = kOwnType;
  static constexpr Codebook kBook = CodebookOf(kType);
  static constexpr std::array kLevels = kBook.levels;
  static constexpr int kGroup = kBook.scale_values;
  static constexpr int kCentre =
      static_cast<uint8_t>(*std::ranges::max_element(kLevels));
  static constexpr int kMaxQuant = 2 * kCentre;
  static constexpr bool kCentresInIntegers = true;
  static constexpr bool kOnlyExpanded = true;

  // Field i, moved to bit `to`.
  static HWY_INLINE U32 Read(Strip<kType> strip, BitFields fields, int i,
                             int to = 0) {
    const int from = fields.shift + i * fields.stride;
    U32 word = strip.Word(fields.word);
    if (from > to) word = hn::ShiftRightSame(word, from - to);
    if (from < to) word = hn::ShiftLeftSame(word, to - from);
    if (to == 0 && from + fields.bits == 32) return word;
    return hn::And(word, hn::Set(kU32, fields.mask() << to));
  }

  static HWY_INLINE U32 Digits(Strip<kType> strip, const GroupFields& fields,
                               int entry) {
#if HWY_TARGET == HWY_AVX2
    const auto word = [&](BitFields field, int lane) {
      return strip.block +
             (field.word * kPanelRows + strip.side * kLanes + lane) * 4;
    };
    using Narrow = std::conditional_t<FieldsOfGroup(kType, 0).number.bits == 8,
                                      uint8_t, uint16_t>;
    return LookUp(
        kEntryDigits<kType>.data(),
        [&](int lane) HWY_ATTR __attribute__((always_inline)) {
          Narrow low;
          uint32_t high;
          std::memcpy(&low,
                      word(fields.number, lane) + fields.number.shift / 8 +
                          entry * sizeof low,
                      sizeof low);
          std::memcpy(&high, word(fields.high, lane), sizeof high);
          return (low & fields.number.mask()) | fields.high.Of(high, entry)
                                                    << 8;
        });
#else
    U32 number = Read(strip, fields.number, entry);
    if (fields.high.bits > 0)
      number = hn::Or(number, Read(strip, fields.high, entry, 8));
    return hn::GatherIndex(kU32, kEntryDigits<kType>.data(),
                           hn::BitCast(kI32, number));
#endif
  }

  // The sign bits of 8 weights, each as bit 3 of its digit's nibble.
  static HWY_INLINE U32 Signs(Strip<kType> strip, BitFields fields, int i) {
    const U32 places = hn::Set(kU32, 0x88888888);
    const U32 top = hn::Set(kU32, 0x80000000);
    const U32 last =
        hn::ShiftLeftSame(strip.Word(fields.word),
                          32 - fields.bits - fields.shift - i * fields.stride);
    if (fields.bits == 1) {
      return hn::And(
          hn::BitCast(kU32, hn::BroadcastSignBit(hn::BitCast(kI32, last))),
          places);
    }
    // Four copies of seven bits, end to end, have each bit in its place.
    const bool stored = fields.bits == 8;
    fields.bits = 7;
    const U32 seven =
        hn::And(hn::Mul(Read(strip, fields, i), hn::Set(kU32, 0x00204081 << 3)),
                places);
    // The top nibble of this product is the sum of all the nibbles.
    const U32 eighth =
        stored ? last : hn::Mul(seven, hn::Set(kU32, 0x11111111));
    return hn::OrAnd(seven, eighth, top);
  }

  static HWY_INLINE std::array<U8, 2> EightQuants(Strip<kType> strip, int run,
                                                  int eight) {
    const GroupFields fields =
        FieldsOfGroup(kType, static_cast<int>(2U * (run & 7) | eight / 2));
    const int i = eight % 2;
    U32 digits = Digits(strip, fields, 8 / kBook.width * i);
    if constexpr (kBook.width == 4) {
      digits =
          hn::Or(digits, hn::ShiftLeft<4>(Digits(strip, fields, 2 * i + 1)));
    }
    digits = hn::Or(digits, Signs(strip, fields.signs, i));
    return {Levels<kLevels, kCentre>(digits, 0),
            Levels<kLevels, kCentre>(digits, 1)};
  }

  static HWY_INLINE F32 Factor(Strip<kType> strip) {
    if constexpr (kType != WeightType::kIQ1_M) {
      return strip.Half(0);
    } else {
      U32 bits = hn::Zero(kU32);
      AMOEBA_UNROLL
      for (int i = 0; i < 4; ++i) {
        bits = hn::Or(bits, Read(strip, {12 + i / 2, 12, 16, 4}, i % 2, 4 * i));
      }
      const hn::Rebind<uint16_t, decltype(kU32)> narrow;
      uint16_t halves[kLanes];
      hn::StoreU(hn::TruncateTo(narrow, bits), narrow, halves);
      return LoadHalves(halves);
    }
  }

  static HWY_INLINE Scales<Entries> ScalesOf(Strip<kType> strip) {
    Scales<Entries> result = Centred<Entries>(
        hn::Mul(Factor(strip), hn::Set(kF32, kBook.unit)), kCentre);
    AMOEBA_UNROLL
    for (int i = 0; i < 256 / kGroup; ++i) {
      U32& four = result.scales[i / 4];
      four = hn::Or(i % 4 == 0 ? hn::Set(kU32, 0x01010101) : four,
                    Read(strip, FieldsOfGroup(kType, i * kGroup / 16).scale, 0,
                         i % 4 * 8 + 1));
    }
    result.minimums = result.scales;
    return result;
  }
};

PanelKernel KernelFor(WeightType type) {
  using enum WeightType;
  return KernelAmong<Entries<kIQ1_S>, Entries<kIQ1_M>, Entries<kIQ2_XXS>,
                     Entries<kIQ2_XS>, Entries<kIQ2_S>, Entries<kIQ3_XXS>,
                     Entries<kIQ3_S>>(type);
}

}  // namespace
}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace amoeba::cpu {

PanelKernel CodebookPanelKernel(InstructionSet set, WeightType type) {
  return AMOEBA_FOR_INSTRUCTION_SET(set, KernelFor)(type);
}

}  // namespace amoeba::cpu
#endif
