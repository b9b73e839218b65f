#ifndef AMOEBA_KERNELS_RANDOM_WEIGHTS_H_
#define AMOEBA_KERNELS_RANDOM_WEIGHTS_H_

#include <cstddef>
#include <random>
#include <vector>

#include "base/tensor.h"

namespace amoeba {

// A matrix as a checkpoint would hold it, whose values spread about as far as
// `deviation`. Quantised blocks are random in every bit but their factors.
std::vector<std::byte> RandomWeights(const MatrixShape& shape, float deviation,
                                     std::mt19937& random);

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_RANDOM_WEIGHTS_H_
