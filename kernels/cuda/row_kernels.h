// Kernels that pass once over rows of floats. Each does the op of its name.
// Unless it says otherwise, a grid is [row][run of `kRowThreads` columns].
#ifndef AMOEBA_KERNELS_CUDA_ROW_KERNELS_H_
#define AMOEBA_KERNELS_CUDA_ROW_KERNELS_H_

#include <cstdint>

#include "base/tensor.h"
#include "kernels/cuda/kernel.h"
#include "kernels/op_types.h"
#include "kernels/scalar_steps.h"

namespace amoeba::cuda {

inline constexpr int kRowThreads = 256;

constexpr Grid RowGrid(int rows, int cols) {
  return {rows, CeilDiv(cols, kRowThreads)};
}

using RowList = List<int32_t, 128>;

Kernel<CopyWordsArgs> CopyWordsKernel();

struct GatherRowsArgs {
  Tensor<const float> x;
  Tensor<float> out;
  RowList rows;
};
Kernel<GatherRowsArgs> GatherRowsKernel();

struct CopyColumnsArgs {
  Tensor<const float> from;
  int from_col;
  Tensor<float> to;
  int to_col;
  int count;
};
Kernel<CopyColumnsArgs> CopyColumnsKernel();

// A warp for each row and block.
struct NarrowArgs {
  Tensor<const float> x;
  int block;
  Tensor<float> out;
};
Kernel<NarrowArgs> NarrowKernel();

struct WidenArgs {
  Tensor<const float> narrow;
  int block;
  Tensor<float> to;
  int to_col;
  int count;
};
Kernel<WidenArgs> WidenKernel();

// See norm.h.
inline constexpr int kNormRunCols = 256;

// A block for each row.
struct NormArgs {
  Tensor<const float> x;
  const float* weight;
  const float* bias;  // May be null.
  bool centered;
  float epsilon;
  Tensor<float> out;
};
Kernel<NormArgs> NormKernel(int cols);

// A column is a pair, of the queries and then of the keys.
struct RopeArgs {
  RopeParams params;
  Tensor<const float> turns;
  Tensor<float> queries;
  Tensor<float> keys;
};
Kernel<RopeArgs> RopeKernel();

struct GateArgs {
  GateKind kind;
  Tensor<const float> gates;
  Tensor<float> x;
};
Kernel<GateArgs> GateKernel();

struct ValueArgs {
  float value;
  Tensor<float> x;
};
Kernel<ValueArgs> FillKernel();
Kernel<ValueArgs> CapKernel();

struct ReadStreamsArgs {
  StreamMix mix;
  Tensor<float> out;
};
Kernel<ReadStreamsArgs> ReadStreamsKernel();

struct WriteStreamsArgs {
  StreamMix mix;
  Tensor<const float> delta;
};
Kernel<WriteStreamsArgs> WriteStreamsKernel();

struct CombineArgs {
  Tensor<const float> parts;
  WeightedSum sum;
  RowList rows;
};
Kernel<CombineArgs> CombineKernel();

struct AddScaledArgs {
  Tensor<const float> delta;
  float scale;
  Tensor<float> x;
};
Kernel<AddScaledArgs> AddScaledKernel();

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_ROW_KERNELS_H_
