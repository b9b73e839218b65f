// Scalar decoding of the block formats, as checkpoints store them.
#ifndef AMOEBA_KERNELS_BLOCK_DECODE_H_
#define AMOEBA_KERNELS_BLOCK_DECODE_H_

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/weight_type.h"

namespace amoeba {

// What the nibbles of IQ4_NL and IQ4_XS stand for.
inline constexpr std::array<int8_t, 16> kIq4Levels = {
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
// Twice the E2M1 floats that the nibbles of MXFP4 and NVFP4 are.
inline constexpr std::array<int8_t, 16> kMxfp4Levels = {
    0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// An E4M3 value, which has no infinity.
float Fp8ToFloat(uint8_t bits);

// The low seven bits as an E4M3 value, of which the largest is 480 here.
constexpr float UnsignedFp8(uint32_t bits) {
  const auto normal = std::bit_cast<float>(((bits & 0x7F) + (120 << 3)) << 20);
  return normal < 0x1p-6f ? 2 * normal - 0x1p-6f : normal;
}

// Decodes the whole blocks at `blocks`, at any alignment, that fill `out`.
void DecodeBlocks(WeightType type, const std::byte* blocks,
                  std::span<float> out);

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_BLOCK_DECODE_H_
