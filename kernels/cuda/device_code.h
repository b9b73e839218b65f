// Every kernel source (.cu) includes this, and is compiled twice: by nvcc, and
// by the host's compiler for the emulation. A source therefore
//
//  - has only `__global__ void __launch_bounds__(N) F(const __grid_constant__
//    Args args)` kernels, and host functions that return them as `Kernel`s;
//  - takes its shared memory from `SharedMemory`, never from `__shared__`;
//  - uses only what emulation/intrinsics.h lists, with all lanes of a warp at
//    each warp-wide call and all threads of a block at each barrier;
//  - says `fmaf` where it wants one, since nvcc runs with --fmad=false.
#ifndef AMOEBA_KERNELS_CUDA_DEVICE_CODE_H_
#define AMOEBA_KERNELS_CUDA_DEVICE_CODE_H_

#include <cstdint>

#include "base/tensor.h"
#include "kernels/cuda/kernel.h"

#ifdef __CUDACC__
#include "kernels/cuda/ptx.h"
#else
#include "kernels/cuda/emulation/intrinsics.h"
#endif

namespace amoeba::cuda {

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

__device__ inline int Thread() { return static_cast<int>(threadIdx.x); }
__device__ inline int Threads() { return static_cast<int>(blockDim.x); }
__device__ inline int Lane() { return Thread() % kWarpLanes; }
__device__ inline int Warp() { return Thread() / kWarpLanes; }

template <typename T>
__device__ T* RowOf(const Tensor<T>& tensor, int64_t row) {
  return tensor.data + row * tensor.cols;
}

// The block's shared memory, aligned to 16 bytes. It starts out as garbage.
template <typename T>
__device__ T* SharedMemory() {
  return static_cast<T*>(SharedBase());
}

// Folds the values of each aligned group of `kLanes` lanes. `fold` commutes, so
// every lane of a group gets the same bits.
template <int kLanes = kWarpLanes, typename T, typename Fold>
__device__ T WarpReduce(T value, Fold fold) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = fold(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

template <int kLanes = kWarpLanes, typename T>
__device__ T WarpSum(T value) {
  return WarpReduce<kLanes>(value, [](T a, T b) { return a + b; });
}

// Passes over NaNs.
template <int kLanes = kWarpLanes>
__device__ float WarpMax(float value) {
  return WarpReduce<kLanes>(value,
                            [](float a, float b) { return fmaxf(a, b); });
}

// The same over a block. `room` is shared memory for one value a warp, and is
// free again on return.
template <typename T, typename Fold>
__device__ T BlockReduce(T value, T* room, Fold fold) {
  value = WarpReduce(value, fold);
  if (Lane() == 0) room[Warp()] = value;
  __syncthreads();
  value = room[0];
  for (int warp = 1; warp < Threads() / kWarpLanes; ++warp) {
    value = fold(value, room[warp]);
  }
  __syncthreads();
  return value;
}

template <typename T>
__device__ T BlockSum(T value, T* room) {
  return BlockReduce(value, room, [](T a, T b) { return a + b; });
}

__device__ inline float Sigmoid(float x) { return 1 / (1 + expf(-x)); }

// Unlike `fmaxf`, the comparison keeps a NaN.
__device__ inline float Softplus(float x) {
  return (x < 0 ? 0 : x) + log1pf(expf(-fabsf(x)));
}

// For constexpr functions, which may not call one that is `__device__`.
struct Exp {
  template <typename Float>
  constexpr Float operator()(Float x) const {
    return expf(x);
  }
};

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_DEVICE_CODE_H_
