// The kernels that choose experts and tokens. Each has a block for each row.
#ifndef AMOEBA_KERNELS_CUDA_CHOICE_KERNELS_H_
#define AMOEBA_KERNELS_CUDA_CHOICE_KERNELS_H_

#include <cstdint>

#include "base/tensor.h"
#include "kernels/cuda/kernel.h"
#include "kernels/op_types.h"

namespace amoeba::cuda {

struct RouteArgs {
  Tensor<const float> logits;
  ExpertChoice choice;
};
Kernel<RouteArgs> RouteKernel();

// A `SampleRequest` whose edits and mask are on the device, where the kernel
// spoils the edits.
struct SampleRow {
  LogitEdit* edits;
  const uint8_t* mask;
  int32_t edit_count;
  double uniform;
  int32_t forced_token;
  int32_t logprobs;
  AMOEBA_SAMPLING_FILTERS(AMOEBA_DECLARE_PARAM)
};

struct SampleArgs {
  Tensor<float> logits;
  float scale;
  SampleResult* results;
  List<SampleRow, 16> rows;
};
Kernel<SampleArgs> SampleKernel(int vocab_size);

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_CHOICE_KERNELS_H_
