// What the searches of block_fit.h share. Vectors have four lanes on every
// machine, so that a store's bytes do not depend on where it is written.
#ifndef AMOEBA_KERNELS_FIT_LANES_H_
#define AMOEBA_KERNELS_FIT_LANES_H_

#include <cstdint>
#include <cstring>

#include "base/half.h"

namespace amoeba::fit {

inline constexpr int kBlock = 256;

using Lanes = float __attribute__((vector_size(16)));

inline Lanes Load(const float* from) {
  Lanes lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

inline float Sum(Lanes x) { return (x[0] + x[1]) + (x[2] + x[3]); }

// The nearest whole numbers from `low` to `high`.
inline Lanes Nearest(Lanes x, float low, float high) {
  constexpr float kNoFraction = 0x1.8p23f;
  x = x > low ? x : low;
  x = x < high ? x : high;
  return (x + kNoFraction) - kNoFraction;
}

inline float Reciprocal(float x) {
  return x > 1e-30f || x < -1e-30f ? 1 / x : 0;
}

// Returns the value that was written.
inline float PutHalf(float value, uint8_t* to) {
  const uint16_t half = FloatToHalf(value);
  std::memcpy(to, &half, sizeof half);
  return HalfToFloat(half);
}

// One block of IQ3_XXS. `block` starts as zeros.
void FitIq3(const float* values, const float* weights, uint8_t* block);

}  // namespace amoeba::fit

#endif  // AMOEBA_KERNELS_FIT_LANES_H_
