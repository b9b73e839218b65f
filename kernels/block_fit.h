// Rounding to the K and IQ types, whose scales are searched for.
#ifndef AMOEBA_KERNELS_BLOCK_FIT_H_
#define AMOEBA_KERNELS_BLOCK_FIT_H_

#include <cstddef>
#include <span>

#include "base/weight_type.h"

namespace amoeba {

// Writes `values`, which are whole blocks, as Q2_K, IQ3_XXS, Q4_K, Q5_K or
// Q6_K. It seeks the least sum of squared errors, each times the `importance`
// of its value, which is positive. Returns false if a value is not finite, or
// too large for a block's half-precision factor.
bool FitBlocks(WeightType type, std::span<const float> values,
               std::span<const float> importance, std::byte* blocks);

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_BLOCK_FIT_H_
