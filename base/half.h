#ifndef AMOEBA_BASE_HALF_H_
#define AMOEBA_BASE_HALF_H_

#include <bit>
#include <cstdint>

namespace amoeba {

inline constexpr float kMaxHalf = 65504.0f;

inline float HalfToFloat(uint16_t bits) {
  return static_cast<float>(std::bit_cast<_Float16>(bits));
}

inline uint16_t FloatToHalf(float value) {
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

inline float BrainToFloat(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

}  // namespace amoeba

#endif  // AMOEBA_BASE_HALF_H_
