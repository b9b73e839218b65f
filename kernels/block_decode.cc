#include "kernels/block_decode.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "base/half.h"
#include "kernels/codebook_formats.h"

namespace amoeba {
namespace {

template <typename T>
T Read(const uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

float Half(const uint8_t* bytes) { return HalfToFloat(Read<uint16_t>(bytes)); }

// Of `count` bytes, the low nibbles come first and then the high ones.
int Nibble(const uint8_t* bytes, int count, int i) {
  return (bytes[i % count] >> (i / count * 4)) & 15;
}

// A word of fifth bits, then 16 bytes of nibbles.
int FiveBits(const uint8_t* bytes, int i) {
  const int fifth = static_cast<int>(Read<uint32_t>(bytes) >> i) & 1;
  return Nibble(bytes + 4, 16, i) | fifth << 4;
}

// Of each 32 bytes, the lowest two bits come first, then the next two, and so
// on.
int BitPair(const uint8_t* bytes, int i) {
  return bytes[i / 128 * 32 + i % 32] >> (i % 128 / 32 * 2) & 3;
}

// Q2_K: a byte of 4-bit scale and minimum for each of 16 groups; 64 bytes of
// bit pairs; half-precision factors for the scales and for the minimums.
void DecodeTwoBits(const uint8_t* block, float* out) {
  const float factor = Half(block + 80);
  const float minimum_factor = Half(block + 82);
  for (int i = 0; i < 256; ++i) {
    const auto scale = static_cast<float>(block[i / 16] & 15);
    const auto minimum = static_cast<float>(block[i / 16] >> 4);
    out[i] = factor * scale * static_cast<float>(BitPair(block + 16, i)) -
             minimum_factor * minimum;
  }
}

// Q3_K: 32 bytes of third bits; 64 of bit pairs; the nibbles and then the upper
// bit pairs of a scale for each of 16 groups; a half-precision factor.
void DecodeThreeBits(const uint8_t* block, float* out) {
  const float factor = Half(block + 108);
  for (int i = 0; i < 256; ++i) {
    const int g = i / 16;
    const int scale =
        Nibble(block + 96, 8, g) | (block[104 + g % 4] >> (g / 4 * 2) & 3) << 4;
    const int q = BitPair(block + 32, i) | (block[i % 32] >> (i / 32) & 1) << 2;
    out[i] =
        factor * static_cast<float>(scale - 32) * static_cast<float>(q - 4);
  }
}

// Q4_K and Q5_K: two half-precision factors, then 12 bytes with a 6-bit scale
// and a 6-bit minimum for each of 8 groups. Q5_K then has 32 bytes whose bit g
// is a fifth bit of group g. Each 32 bytes of nibbles hold two groups.
void DecodeWithMinimums(const uint8_t* block, bool fifth_bits, float* out) {
  const uint8_t* six = block + 4;
  const uint8_t* nibbles = block + (fifth_bits ? 48 : 16);
  for (int g = 0; g < 8; ++g) {
    const int scale =
        g < 4 ? six[g] & 63 : (six[g + 4] & 15) | (six[g - 4] >> 6) << 4;
    const int minimum =
        g < 4 ? six[g + 4] & 63 : (six[g + 4] >> 4) | (six[g] >> 6) << 4;
    const float step = Half(block) * static_cast<float>(scale);
    const float offset = Half(block + 2) * static_cast<float>(minimum);
    for (int i = 0; i < 32; ++i) {
      int q = Nibble(nibbles + g / 2 * 32, 32, g % 2 * 32 + i);
      if (fifth_bits) q |= (block[16 + i] >> g & 1) << 4;
      out[g * 32 + i] = step * static_cast<float>(q) - offset;
    }
  }
}

// Q6_K: 128 bytes of nibbles and 64 of upper bit pairs, each in two halves of
// 128 values; a signed scale for every 16 values; a half-precision factor.
void DecodeSixBits(const uint8_t* block, float* out) {
  const float factor = Half(block + 208);
  for (int i = 0; i < 256; ++i) {
    const int half = i / 128;
    const int low = Nibble(block + half * 64, 64, i % 128);
    const int high = BitPair(block + 128, i);
    const auto scale = static_cast<float>(Read<int8_t>(block + 192 + i / 16));
    out[i] = factor * scale * static_cast<float>((low | high << 4) - 32);
  }
}

// 16 bytes of nibbles, each of which picks one of `levels`.
void DecodeLevels(const std::array<int8_t, 16>& levels, float scale,
                  const uint8_t* nibbles, float* out) {
  for (int i = 0; i < 32; ++i) {
    out[i] = scale * static_cast<float>(levels[Nibble(nibbles, 16, i)]);
  }
}

// IQ4_XS: a half-precision factor; the upper bit pairs and then the nibbles of
// a scale for each of 8 groups; each group's nibbles.
void DecodeGroupedLevels(const uint8_t* block, float* out) {
  for (int g = 0; g < 8; ++g) {
    const int scale = Nibble(block + 4 + g / 2, 1, g % 2) |
                      (Read<uint16_t>(block + 2) >> (2 * g) & 3) << 4;
    DecodeLevels(kIq4Levels, Half(block) * static_cast<float>(scale - 32),
                 block + 8 + 16 * g, out + 32 * g);
  }
}

template <WeightType kType>
void DecodeEntries(const uint8_t* block, float* out) {
  constexpr Codebook kBook = CodebookOf(kType);
  constexpr bool kScattered = kType == WeightType::kIQ1_M;
  const auto word = [&](int64_t i) {
    return Read<uint32_t>(block + (kScattered ? 0 : 2) + 4 * i);
  };
  const auto read = [&](const BitFields& fields, int i) {
    return fields.Of(word(fields.word), i);
  };
  const float factor = kScattered
                           ? HalfToFloat(ScatteredFactor(word(12), word(13)))
                           : Half(block);
  for (int g = 0; g < 16; ++g) {
    const GroupFields fields = FieldsOfGroup(kType, g);
    const float step =
        kBook.unit * factor * static_cast<float>(2 * read(fields.scale, 0) + 1);
    for (int i = 0; i < 16; ++i) {
      const int entry = i / kBook.width;
      const int place = i % kBook.width;
      const uint32_t digits =
          kEntryDigits<kType>[read(fields.number, entry) |
                              read(fields.high, entry) << 8];
      uint32_t signs = read(fields.signs, i / 8);
      if (fields.signs.bits == 1) signs *= 0xFF;
      if (fields.signs.bits == 7) signs |= (std::popcount(signs) & 1U) << 7;
      const uint32_t digit = digits >> (place % 4 * 8 + place / 4 * 4) & 7;
      *out++ = step * static_cast<float>(
                          kBook.levels[digit | (signs >> (i % 8) & 1) << 3]);
    }
  }
}

void DecodeNvfp4(const uint8_t* block, int values, float* out) {
  const uint8_t* nibbles = block + 4 + values / 16;
  for (int i = 0; i < values; ++i) {
    const float step =
        Read<float>(block) * 0.5f * UnsignedFp8(block[4 + i / 16]);
    out[i] =
        step * static_cast<float>(
                   kMxfp4Levels[Nibble(nibbles + i / 32 * 16, 16, i % 32)]);
  }
}

void DecodeNibbles(float scale, int zero, const uint8_t* nibbles, int values,
                   float* out) {
  for (int i = 0; i < values; ++i) {
    out[i] = scale * static_cast<float>(
                         Nibble(nibbles + i / 32 * 16, 16, i % 32) - zero);
  }
}

template <typename Quant>
void DecodeScaled(const uint8_t* block, Quant quant, float* out) {
  const float scale = Half(block);
  for (int i = 0; i < 32; ++i) out[i] = scale * static_cast<float>(quant(i));
}

void DecodeBlock(WeightType type, const uint8_t* block, float* out) {
  switch (type) {
    case WeightType::kF32:
      *out = Read<float>(block);
      return;
    case WeightType::kF16:
      *out = Half(block);
      return;
    case WeightType::kBF16:
      *out = BrainToFloat(Read<uint16_t>(block));
      return;
    case WeightType::kQ8_0:
      DecodeScaled(
          block, [&](int i) { return Read<int8_t>(block + 2 + i); }, out);
      return;
    case WeightType::kQ4_0:
      DecodeScaled(
          block, [&](int i) { return Nibble(block + 2, 16, i) - 8; }, out);
      return;
    case WeightType::kQ5_0:
      DecodeScaled(
          block, [&](int i) { return FiveBits(block + 2, i) - 16; }, out);
      return;
    case WeightType::kQ5_1:
      DecodeScaled(block, [&](int i) { return FiveBits(block + 4, i); }, out);
      for (int i = 0; i < 32; ++i) out[i] += Half(block + 2);
      return;
    case WeightType::kQ4_K:
    case WeightType::kQ5_K:
      DecodeWithMinimums(block, type == WeightType::kQ5_K, out);
      return;
    case WeightType::kQ6_K:
      DecodeSixBits(block, out);
      return;
    case WeightType::kQ4_1:
      DecodeScaled(block, [&](int i) { return Nibble(block + 4, 16, i); }, out);
      for (int i = 0; i < 32; ++i) out[i] += Half(block + 2);
      return;
    case WeightType::kQ2_K:
      DecodeTwoBits(block, out);
      return;
    case WeightType::kQ3_K:
      DecodeThreeBits(block, out);
      return;
    case WeightType::kIQ4_NL:
      DecodeLevels(kIq4Levels, Half(block), block + 2, out);
      return;
    case WeightType::kIQ4_XS:
      DecodeGroupedLevels(block, out);
      return;
    case WeightType::kMXFP4:
      DecodeLevels(kMxfp4Levels, std::ldexp(0.5f, block[0] - 127), block + 1,
                   out);
      return;
    case WeightType::kFP8:
      for (int i = 0; i < 128; ++i) {
        out[i] = Read<float>(block) * Fp8ToFloat(block[4 + i]);
      }
      return;
    case WeightType::kIQ1_S:
      return DecodeEntries<WeightType::kIQ1_S>(block, out);
    case WeightType::kIQ1_M:
      return DecodeEntries<WeightType::kIQ1_M>(block, out);
    case WeightType::kIQ2_XXS:
      return DecodeEntries<WeightType::kIQ2_XXS>(block, out);
    case WeightType::kIQ2_XS:
      return DecodeEntries<WeightType::kIQ2_XS>(block, out);
    case WeightType::kIQ2_S:
      return DecodeEntries<WeightType::kIQ2_S>(block, out);
    case WeightType::kIQ3_XXS:
      return DecodeEntries<WeightType::kIQ3_XXS>(block, out);
    case WeightType::kIQ3_S:
      return DecodeEntries<WeightType::kIQ3_S>(block, out);
    case WeightType::kNVFP4:
    case WeightType::kNVFP4_256:
      return DecodeNvfp4(block, FormatOf(type).values, out);
    case WeightType::kINT4:
    case WeightType::kINT4_128:
      return DecodeNibbles(Read<float>(block + 1), block[0] & 15, block + 5,
                           FormatOf(type).values, out);
    case WeightType::kINT4_BF16:
      return DecodeNibbles(BrainToFloat(Read<uint16_t>(block)), 8, block + 2,
                           32, out);
    case WeightType::kINT8:
      for (int i = 0; i < 32; ++i) {
        out[i] = Read<float>(block) *
                 static_cast<float>(Read<int8_t>(block + 4 + i));
      }
      return;
  }
}

}  // namespace

float Fp8ToFloat(uint8_t bits) {
  if ((bits & 0x7F) == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  // The exponent's bias is 7 rather than 127.
  return std::bit_cast<float>((bits & 0x80U) << 24 | (bits & 0x7FU) << 20) *
         0x1p120f;
}

void DecodeBlocks(WeightType type, const std::byte* blocks,
                  std::span<float> out) {
  const BlockFormat& format = FormatOf(type);
  const auto* block = reinterpret_cast<const uint8_t*>(blocks);
  for (size_t i = 0; i < out.size(); i += format.values) {
    DecodeBlock(type, block, &out[i]);
    block += format.bytes;
  }
}

}  // namespace amoeba
