// The sums of a norm, for kernel sources. A row is cut into runs, a warp sums a
// run, and the runs are added in order. So any block finds the same bits.
#ifndef AMOEBA_KERNELS_CUDA_NORM_H_
#define AMOEBA_KERNELS_CUDA_NORM_H_

#include "kernels/cuda/device_code.h"
#include "kernels/cuda/row_kernels.h"

namespace amoeba::cuda {

// A whole warp calls it. `add(col, sum)` adds a column's term to `sum`.
template <typename Add>
__device__ float RunSum(int cols, int run, const Add& add) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kNormRunCols; i += kWarpLanes) {
    const int col = run * kNormRunCols + i + Lane();
    if (col < cols) sum = add(col, sum);
  }
  return WarpSum(sum);
}

// A whole block calls it. `room` is shared memory for one value a run, and is
// free again on return.
template <typename Add>
__device__ float RowSum(int cols, float* room, const Add& add) {
  const int runs = CeilDiv(cols, kNormRunCols);
  const int warp = __shfl_sync(kAllLanes, Warp(), 0);
  for (int run = warp; run < runs; run += Threads() / kWarpLanes) {
    const float sum = RunSum(cols, run, add);
    if (Lane() == 0) room[run] = sum;
  }
  __syncthreads();
  float total = room[0];
  for (int run = 1; run < runs; ++run) total += room[run];
  __syncthreads();
  return total;
}

// The `add` for the squares of `x` minus `mean`.
struct AddSquare {
  const float* x;
  float mean = 0;

  __device__ float operator()(int col, float sum) const {
    return fmaf(x[col] - mean, x[col] - mean, sum);
  }
};

// A normed value is (x - mean) * this * weight.
__device__ inline float NormScale(float squares, int cols, float epsilon) {
  return 1 / sqrtf(squares / cols + epsilon);
}

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_NORM_H_
