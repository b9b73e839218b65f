// Steps that an op's own kernel shares with a fused one. For kernel sources.
#ifndef AMOEBA_KERNELS_CUDA_ROW_STEPS_H_
#define AMOEBA_KERNELS_CUDA_ROW_STEPS_H_

#include "kernels/cuda/device_code.h"
#include "kernels/op_types.h"

namespace amoeba::cuda {

// One pair of `Stream::Rope`. `turns` is the row's.
__device__ inline void TurnPair(const RopeParams& params, const float* turns,
                                int pairs, int pair, float* head) {
  float* first = head + params.offset + (params.adjacent_pairs ? 2 : 1) * pair;
  float* second = first + (params.adjacent_pairs ? 1 : pairs);
  const float cosine = turns[pair];
  const float sine = turns[pairs + pair];
  const float a = *first;
  const float b = *second;
  *first = a * cosine - b * sine;
  *second = b * cosine + a * sine;
}

// One value of `Stream::Combine`. `part_of(i)` stands for its `rows[i]`.
template <typename PartOf>
__device__ void CombineValue(Tensor<const float> parts, const WeightedSum& sum,
                             int row, int col, const PartOf& part_of) {
  const int count = sum.weights.cols;
  float total = 0;
#pragma unroll 8
  for (int j = 0; j < count; ++j) {
    const int part = part_of(row * count + j);
    if (part >= 0)
      total += RowOf(sum.weights, row)[j] * RowOf(parts, part)[col];
  }
  RowOf(sum.x, row)[col] += sum.scale * total;
}

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_ROW_STEPS_H_
