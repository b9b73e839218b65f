#include "kernels/cuda/device_code.h"
#include "kernels/cuda/norm.h"
#include "kernels/cuda/row_kernels.h"
#include "kernels/cuda/row_steps.h"
#include "kernels/narrow_rows.h"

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

// All loads come first, since each may have to cross the link to the host.
__global__ void __launch_bounds__(kRowThreads)
    CopyWords(const __grid_constant__ CopyWordsArgs args) {
  constexpr int kEach = CopyWordsArgs::kBlockWords / kRowThreads;
  const int first =
      static_cast<int>(blockIdx.x) * CopyWordsArgs::kBlockWords + Thread();
  uint32_t words[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int at = first + i * kRowThreads;
    words[i] = at < args.words ? args.from[at] : 0;
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int at = first + i * kRowThreads;
    if (at < args.words) args.to[at] = words[i];
  }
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

__global__ void __launch_bounds__(kWarpLanes)
    Narrow(const __grid_constant__ NarrowArgs args) {
  const int first = static_cast<int>(blockIdx.y) * args.block;
  const float* x = Row(args.x) + first;
  float* out = Row(args.out) + NarrowCols(first, args.block);
  uint32_t largest = 0;  // As an integer, a NaN is larger than any number.
  for (int i = Lane(); i < args.block; i += kWarpLanes)
    largest = max(largest, __float_as_uint(fabsf(x[i])));
  largest = WarpReduce<kWarpLanes>(
      largest, [](uint32_t a, uint32_t b) { return max(a, b); });
  if (Lane() == 0) *out = __uint_as_float(largest);
  const Int8Steps steps(__uint_as_float(largest));
  for (int i = Lane(); i < args.block; i += kWarpLanes) {
    reinterpret_cast<uint8_t*>(out + 1)[i] =
        static_cast<uint8_t>(__float_as_uint(steps.Shifted(x[i])));
  }
}

__global__ void __launch_bounds__(kRowThreads)
    Widen(const __grid_constant__ WidenArgs args) {
  const int i = Column();
  if (i >= args.count) return;
  const float* block = Row(args.narrow) + NarrowCols(i, args.block);
  Row(args.to)[args.to_col + i] = Int8Steps(*block).Value(
      reinterpret_cast<const int8_t*>(block + 1)[i % args.block]);
}

__global__ void __launch_bounds__(kMaxNormThreads)
    Norm(const __grid_constant__ NormArgs args) {
  const float* x = Row(args.x);
  const int cols = args.x.cols;
  float* room = SharedMemory<float>();
  for (int i = Thread(); i < cols; i += Threads())
    PrefetchToL2(args.weight + i);
  float mean = 0;
  if (args.centered) {
    mean =
        RowSum(cols, room, [x](int i, float sum) { return sum + x[i]; }) / cols;
  }
  const float scale =
      NormScale(RowSum(cols, room, AddSquare{x, mean}), cols, args.epsilon);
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
  TurnPair(params, Row(args.turns), pairs, pair, head);
}

__global__ void __launch_bounds__(kRowThreads)
    Gate(const __grid_constant__ GateArgs args) {
  const int i = Column();
  if (i >= args.x.cols) return;
  const float gate = RowOf(
      args.gates,
      args.gates.rows == 1 ? 0 : blockIdx.x)[args.gates.cols == 1 ? 0 : i];
  Row(args.x)[i] *= (args.kind == GateKind::kPlain ? 1 : Sigmoid(gate)) *
                    (args.kind == GateKind::kSigmoid ? 1 : gate);
}

__global__ void __launch_bounds__(kRowThreads)
    Fill(const __grid_constant__ ValueArgs args) {
  if (Column() < args.x.cols) Row(args.x)[Column()] = args.value;
}

__global__ void __launch_bounds__(kRowThreads)
    Cap(const __grid_constant__ ValueArgs args) {
  if (Column() >= args.x.cols) return;
  float& value = Row(args.x)[Column()];
  value = isinf(value) ? NAN : args.value * tanhf(value / args.value);
}

__global__ void __launch_bounds__(kRowThreads)
    ReadStreams(const __grid_constant__ ReadStreamsArgs args) {
  StreamWeights& weights = *SharedMemory<StreamWeights>();
  if (Thread() == 0)
    weights.ForReading(args.mix, static_cast<int>(blockIdx.x), Exp());
  __syncthreads();
  const int i = Column();
  if (i >= args.out.cols) return;
  Row(args.out)[i] =
      weights.Read(args.mix.count, Row(args.mix.streams) + i, args.out.cols);
}

__global__ void __launch_bounds__(kRowThreads)
    WriteStreams(const __grid_constant__ WriteStreamsArgs args) {
  StreamWeights& weights = *SharedMemory<StreamWeights>();
  if (Thread() == 0)
    weights.ForWriting(args.mix, static_cast<int>(blockIdx.x), Exp());
  __syncthreads();
  const int i = Column();
  if (i >= args.delta.cols) return;
  weights.Write(args.mix.count, Row(args.delta)[i], Row(args.mix.streams) + i,
                args.delta.cols);
}

__global__ void __launch_bounds__(kRowThreads)
    Combine(const __grid_constant__ CombineArgs args) {
  const int i = Column();
  if (i >= args.sum.x.cols) return;
  CombineValue(args.parts, args.sum, static_cast<int>(blockIdx.x), i,
               [&](int index) { return args.rows[index]; });
}

__global__ void __launch_bounds__(kRowThreads)
    AddScaled(const __grid_constant__ AddScaledArgs args) {
  const int i = Column();
  if (i >= args.x.cols) return;
  Row(args.x)[i] += args.scale * Row(args.delta)[i];
}

}  // namespace

Kernel<CopyWordsArgs> CopyWordsKernel() { return {CopyWords, kRowThreads}; }
Kernel<GatherRowsArgs> GatherRowsKernel() { return {GatherRows, kRowThreads}; }

Kernel<CopyColumnsArgs> CopyColumnsKernel() {
  return {CopyColumns, kRowThreads};
}

Kernel<NarrowArgs> NarrowKernel() { return {Narrow, kWarpLanes}; }
Kernel<WidenArgs> WidenKernel() { return {Widen, kRowThreads}; }

Kernel<NormArgs> NormKernel(int cols) {
  const int runs = CeilDiv(cols, kNormRunCols);
  const int threads = runs * kWarpLanes;
  return {Norm, threads < kMaxNormThreads ? threads : kMaxNormThreads,
          runs * static_cast<int>(sizeof(float))};
}

Kernel<RopeArgs> RopeKernel() { return {Rope, kRowThreads}; }
Kernel<GateArgs> GateKernel() { return {Gate, kRowThreads}; }
Kernel<ValueArgs> FillKernel() { return {Fill, kRowThreads}; }
Kernel<ValueArgs> CapKernel() { return {Cap, kRowThreads}; }
Kernel<ReadStreamsArgs> ReadStreamsKernel() {
  return {ReadStreams, kRowThreads, sizeof(StreamWeights)};
}
Kernel<WriteStreamsArgs> WriteStreamsKernel() {
  return {WriteStreams, kRowThreads, sizeof(StreamWeights)};
}
Kernel<CombineArgs> CombineKernel() { return {Combine, kRowThreads}; }
Kernel<AddScaledArgs> AddScaledKernel() { return {AddScaled, kRowThreads}; }

}  // namespace amoeba::cuda
