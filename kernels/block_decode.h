// Scalar decoding of the block formats, as checkpoints store them.
#ifndef AMOEBA_KERNELS_BLOCK_DECODE_H_
#define AMOEBA_KERNELS_BLOCK_DECODE_H_

#include <cstddef>
#include <span>

#include "base/weight_type.h"

namespace amoeba {

// Decodes the whole blocks at `blocks`, at any alignment, that fill `out`.
void DecodeBlocks(WeightType type, const std::byte* blocks,
                  std::span<float> out);

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_BLOCK_DECODE_H_
