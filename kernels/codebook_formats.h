#ifndef AMOEBA_KERNELS_CODEBOOK_FORMATS_H_
#define AMOEBA_KERNELS_CODEBOOK_FORMATS_H_

// The types IQ1, IQ2 and IQ3, for every back end. A block has 16 groups of 16
// weights. Each 4 or 8 of those are an entry of a codebook, whose digits pick
// levels. A weight is
//   unit * the block's factor * (2 * the group's scale + 1) * level.

#include <array>
#include <cstdint>
#include <string_view>

#include "base/weight_type.h"
#include "kernels/codebook_entries.h"

namespace amoeba {

constexpr bool HasCodebook(WeightType type) {
  return type >= WeightType::kIQ1_S && type <= WeightType::kIQ3_S;
}

struct Codebook {
  std::string_view members;  // See codebook_entries.h.
  int entries;
  int width;  // The weights of an entry.
  int base;   // Of its digits.
  float unit;
  int scale_values;  // The weights that share a scale.
  // By digit, and then by digit again for a weight whose sign bit is set.
  std::array<int8_t, 16> levels;
};

constexpr Codebook CodebookOf(WeightType type) {
  // Its sign bit moves a whole entry down instead of negating a weight.
  constexpr std::array<int8_t, 16> kOneBit = {-7, 1, 9,  0,  0, 0,
                                              0,  0, -9, -1, 7};
  constexpr auto kBothSigns = [](std::array<int8_t, 16> levels) {
    for (int i = 0; i < 8; ++i) levels[8 + i] = static_cast<int8_t>(-levels[i]);
    return levels;
  };
  constexpr auto kTwoBits = kBothSigns({8, 25, 43});
  switch (type) {
    case WeightType::kIQ1_S:
      return {kIq1Entries, 2048, 8, 3, 0.125f, 32, kOneBit};
    case WeightType::kIQ1_M:
      return {kIq1Entries, 2048, 8, 3, 0.125f, 16, kOneBit};
    case WeightType::kIQ2_XXS:
      return {kIq2XxsEntries, 256, 8, 3, 0.125f, 32, kTwoBits};
    case WeightType::kIQ2_XS:
      return {kIq2XsEntries, 512, 8, 3, 0.125f, 16, kTwoBits};
    case WeightType::kIQ2_S:
      return {kIq2SEntries, 1024, 8, 3, 0.125f, 16, kTwoBits};
    case WeightType::kIQ3_XXS:
      return {kIq3XxsEntries,
              256,
              4,
              8,
              0.25f,
              32,
              kBothSigns({4, 12, 20, 28, 36, 44, 52, 62})};
    default:
      return {kIq3SEntries,
              512,
              4,
              8,
              1,
              32,
              kBothSigns({1, 3, 5, 7, 9, 11, 13, 15})};
  }
}

// Each entry as a word. Byte i has digit i in its low nibble, and any digit
// 4 + i in its high one.
template <WeightType kType>
inline constexpr auto kEntryDigits = [] {
  // NOLINTNEXTLINE(google-readability-casting): it takes `kType` for a cast.
  constexpr Codebook kBook = CodebookOf(kType);
  std::array<uint32_t, kBook.entries> entries = {};
  auto entry = entries.begin();
  int first = 0;
  for (const char hex : kBook.members) {
    const int bits = hex <= '9' ? hex - '0' : hex - 'a' + 10;
    for (int bit = 0; bits >> bit != 0; ++bit) {
      if ((bits >> bit & 1) == 0) continue;
      for (int i = 0, rest = first + bit; rest > 0; ++i, rest /= kBook.base) {
        *entry |= static_cast<uint32_t>(rest % kBook.base)
                  << (i % 4 * 8 + i / 4 * 4);
      }
      ++entry;
    }
    first += 4;
  }
  return entries;
}();

// Evenly spaced fields in one of a block's 32-bit words.
struct BitFields {
  int word = 0;
  int shift = 0;
  int stride = 0;
  int bits = 0;

  constexpr uint32_t mask() const { return (1U << bits) - 1; }
  constexpr uint32_t Of(uint32_t value, int i) const {
    return value >> (shift + i * stride) & mask();
  }
};

struct GroupFields {
  // By entry: its number, and any further bits of that, from the ninth on.
  BitFields number;
  BitFields high;
  // For each 8 weights: a bit each, or 7 bits that an eighth would give even
  // parity, or one bit for all.
  BitFields signs;
  BitFields scale;
};

// The words of a block follow its half-precision factor. IQ1_M has none: see
// `ScatteredFactor`.
[[gnu::always_inline]] constexpr GroupFields FieldsOfGroup(WeightType type,
                                                           int g) {
  const int pair = g / 2;
  const int odd = g % 2;
  const int half = 16 * (pair % 2);
  switch (type) {
    case WeightType::kIQ1_S:
      return {{pair, 16 * odd, 8, 8},
              {8 + g / 4, half + 6 * odd, 3, 3},
              {8 + g / 4, half + 15, 0, 1},
              {8 + g / 4, half + 12, 0, 3}};
    case WeightType::kIQ1_M:
      return {{pair, 16 * odd, 8, 8},
              {8 + g / 4, 8 * (g % 4), 4, 3},
              {8 + g / 4, 8 * (g % 4) + 3, 4, 1},
              {12 + g / 8, 16 * (g / 4 % 2) + 3 * (g % 4), 0, 3}};
    case WeightType::kIQ2_XXS:
      return {{2 * pair, 16 * odd, 8, 8},
              {},
              {2 * pair + 1, 14 * odd, 7, 7},
              {2 * pair + 1, 28, 0, 4}};
    case WeightType::kIQ2_XS:
      return {
          {g, 0, 16, 9}, {}, {g, 9, 16, 7}, {16 + g / 8, 4 * (g % 8), 0, 4}};
    case WeightType::kIQ2_S:
      return {{pair, 16 * odd, 8, 8},
              {16 + g / 8, 4 * (g % 8), 2, 2},
              {8 + pair, 16 * odd, 8, 8},
              {18 + g / 8, 4 * (g % 8), 0, 4}};
    case WeightType::kIQ3_XXS:
      return {
          {g, 0, 8, 8}, {}, {16 + pair, 14 * odd, 7, 7}, {16 + pair, 28, 0, 4}};
    default:
      return {{g, 0, 8, 8},
              {16 + g / 8, 4 * (g % 8), 1, 1},
              {18 + pair, 16 * odd, 8, 8},
              {26, 4 * pair, 0, 4}};
  }
}

// The bits of IQ1_M's factor, which are the top nibbles of the halves of its
// words 12 and 13.
constexpr uint16_t ScatteredFactor(uint32_t first, uint32_t second) {
  return static_cast<uint16_t>((first >> 12 & 0xF) | (first >> 24 & 0xF0) |
                               (second >> 4 & 0xF00) | (second >> 16 & 0xF000));
}

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_CODEBOOK_FORMATS_H_
