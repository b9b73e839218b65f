// Ranks order candidates by value, with ties to the lower id, as plain
// integers. No two are equal and none is zero. For kernel sources.
#ifndef AMOEBA_KERNELS_CUDA_RANK_H_
#define AMOEBA_KERNELS_CUDA_RANK_H_

#include <cstdint>

#include "kernels/cuda/device_code.h"

namespace amoeba::cuda {

using Rank = uint64_t;

inline constexpr Rank kAboveEveryRank = ~Rank{0};

// NaNs come last.
__device__ inline Rank RankOf(float value, int id) {
  const uint32_t bits = __float_as_uint(value + 0.0f);  // Makes -0 into 0.
  const uint32_t order = bits >> 31 ? ~bits : bits | 0x80000000;
  return Rank{isnan(value) ? 0 : order} << 32 | ~static_cast<uint32_t>(id);
}

__device__ inline int IdOf(Rank rank) {
  return static_cast<int>(~static_cast<uint32_t>(rank));
}

__device__ inline float ValueOf(Rank rank) {
  const auto order = static_cast<uint32_t>(rank >> 32);
  return __uint_as_float(order >> 31 ? order & 0x7FFFFFFF : ~order);
}

struct Higher {
  __device__ Rank operator()(Rank a, Rank b) const { return a > b ? a : b; }
};

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_RANK_H_
