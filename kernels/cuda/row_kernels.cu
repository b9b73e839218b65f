#include "kernels/cuda/device_code.h"
#include "kernels/cuda/row_kernels.h"

namespace amoeba::cuda {
namespace {

constexpr int kMaxNormThreads = 1024;

__device__ int Column() {
  return static_cast<int>(blockIdx.y) * kRowThreads + Thread();
}

// The block's row.
template <typename T>
__device__ T* Row(const Tensor<T>& tensor) {
  return RowOf(tensor, blockIdx.x);
}

__global__ void __launch_bounds__(kRowThreads)
    GatherRows(const __grid_constant__ GatherRowsArgs args) {
  const int i = Column();
  if (i >= args.out.cols) return;
  Row(args.out)[i] = RowOf(args.x, args.rows[blockIdx.x])[i];
}

__global__ void __launch_bounds__(kRowThreads)
    CopyColumns(const __grid_constant__ CopyColumnsArgs args) {
  const int i = Column();
  if (i >= args.count) return;
  Row(args.to)[args.to_col + i] = Row(args.from)[args.from_col + i];
}

__global__ void __launch_bounds__(kMaxNormThreads)
    Norm(const __grid_constant__ NormArgs args) {
  const float* x = Row(args.x);
  const int cols = args.x.cols;
  float mean = 0;
  if (args.centered) {
    for (int i = Thread(); i < cols; i += Threads()) mean += x[i];
    mean = BlockSum(mean, SharedMemory<float>()) / cols;
  }
  float squares = 0;
  for (int i = Thread(); i < cols; i += Threads()) {
    PrefetchToL2(args.weight + i);
    squares = fmaf(x[i] - mean, x[i] - mean, squares);
  }
  squares = BlockSum(squares, SharedMemory<float>());
  const float scale = 1 / sqrtf(squares / cols + args.epsilon);
  for (int i = Thread(); i < cols; i += Threads()) {
    const float value = (x[i] - mean) * scale * args.weight[i];
    Row(args.out)[i] = args.bias != nullptr ? value + args.bias[i] : value;
  }
}

__global__ void __launch_bounds__(kRowThreads)
    Rope(const __grid_constant__ RopeArgs args) {
  const RopeParams& params = args.params;
  const int pairs = args.turns.cols / 2;
  const int pair = Column() % pairs;
  const int start = Column() / pairs * params.head_dim;
  if (start >= args.queries.cols + args.keys.cols) return;
  float* head = start < args.queries.cols
                    ? Row(args.queries) + start
                    : Row(args.keys) + (start - args.queries.cols);
  float* first = head + params.offset + (params.adjacent_pairs ? 2 : 1) * pair;
  float* second = first + (params.adjacent_pairs ? 1 : pairs);
  const float cosine = Row(args.turns)[pair];
  const float sine = Row(args.turns)[pairs + pair];
  const float a = *first;
  const float b = *second;
  *first = a * cosine - b * sine;
  *second = b * cosine + a * sine;
}

__global__ void __launch_bounds__(kRowThreads)
    Gate(const __grid_constant__ GateArgs args) {
  const int i = Column();
  if (i >= args.x.cols) return;
  const float gate = Row(args.gates)[args.gates.cols == 1 ? 0 : i];
  Row(args.x)[i] *= Sigmoid(gate) * (args.kind == GateKind::kSilu ? gate : 1);
}

__global__ void __launch_bounds__(kRowThreads)
    Combine(const __grid_constant__ CombineArgs args) {
  const int i = Column();
  if (i >= args.x.cols) return;
  const int count = args.weights.cols;
  float sum = 0;
#pragma unroll 8
  for (int j = 0; j < count; ++j) {
    const int row = args.rows[blockIdx.x * count + j];
    if (row >= 0) sum += Row(args.weights)[j] * RowOf(args.parts, row)[i];
  }
  Row(args.x)[i] += args.scale * sum;
}

__global__ void __launch_bounds__(kRowThreads)
    AddScaled(const __grid_constant__ AddScaledArgs args) {
  const int i = Column();
  if (i >= args.x.cols) return;
  Row(args.x)[i] += args.scale * Row(args.delta)[i];
}

}  // namespace

Kernel<GatherRowsArgs> GatherRowsKernel() { return {GatherRows, kRowThreads}; }

Kernel<CopyColumnsArgs> CopyColumnsKernel() {
  return {CopyColumns, kRowThreads};
}

// The threads set the order of the sums, so they depend on the width alone.
Kernel<NormArgs> NormKernel(int cols) {
  const int threads = RoundUp(CeilDiv(cols, 4), kWarpLanes);
  return {Norm, threads < kMaxNormThreads ? threads : kMaxNormThreads,
          kMaxNormThreads / kWarpLanes * sizeof(float)};
}

Kernel<RopeArgs> RopeKernel() { return {Rope, kRowThreads}; }
Kernel<GateArgs> GateKernel() { return {Gate, kRowThreads}; }
Kernel<CombineArgs> CombineKernel() { return {Combine, kRowThreads}; }
Kernel<AddScaledArgs> AddScaledKernel() { return {AddScaled, kRowThreads}; }

}  // namespace amoeba::cuda
