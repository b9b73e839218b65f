// Scalar rounding to the block formats that a store can be quantised to.
#ifndef AMOEBA_KERNELS_BLOCK_ENCODE_H_
#define AMOEBA_KERNELS_BLOCK_ENCODE_H_

#include <cstddef>
#include <span>

#include "base/weight_type.h"

namespace amoeba {

// Writes `values`, which are whole blocks, as Q8_0 or Q4_0. Returns false if
// one is not finite, or too large for a block's half-precision scale.
bool EncodeBlocks(WeightType type, std::span<const float> values,
                  std::byte* blocks);

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_BLOCK_ENCODE_H_
