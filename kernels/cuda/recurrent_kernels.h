// The kernels of layers that keep a state of fixed size for each sequence.
#ifndef AMOEBA_KERNELS_CUDA_RECURRENT_KERNELS_H_
#define AMOEBA_KERNELS_CUDA_RECURRENT_KERNELS_H_

#include <cstdint>

#include "base/tensor.h"
#include "kernels/cuda/kernel.h"
#include "kernels/op_types.h"
#include "kernels/scalar_steps.h"

namespace amoeba::cuda {

// The rows of a sequence, and one of its states.
struct StateRows {
  StateUpdate state;
  int32_t first_row;
  int32_t rows;
  int32_t first_position;
};

// The grid is [sequence][run of a block's worth of columns][slice of the rows],
// with any number of slices.
struct ConvolveArgs {
  Tensor<const float> x;
  Tensor<const float> weights;
  const float* bias;
  Tensor<float> out;
  List<StateRows, 16> sequences;
};
Kernel<ConvolveArgs> ConvolveKernel();

// The grid is [sequence][run of a block's worth of the output's columns].
struct PoolArgs {
  PoolParams params;
  List<StateRows, 16> sequences;
};
Kernel<PoolArgs> PoolKernel();

inline constexpr int kDeltaRuleColumns = 16;
inline constexpr int kMaxDeltaRuleKeyDim = 256;

// The grid is [sequence and value head][run of `kDeltaRuleColumns` values].
struct DeltaRuleArgs {
  DeltaRuleParams params;
  Tensor<const float> mixed;
  Tensor<const float> time_steps;
  Tensor<const float> strengths;
  Tensor<float> out;
  List<StateRows, 64> heads;
};
Kernel<DeltaRuleArgs> DeltaRuleKernel(int key_dim, bool steps_by_key);

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_RECURRENT_KERNELS_H_
