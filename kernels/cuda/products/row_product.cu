#include <cstddef>
#include <cstdint>

#include "kernels/cuda/device_code.h"
#include "kernels/cuda/norm.h"
#include "kernels/cuda/products/inputs.h"
#include "kernels/cuda/products/kernels.h"
#include "kernels/cuda/products/warp_task.h"
#include "kernels/cuda/route.h"
#include "kernels/cuda/row_steps.h"

namespace amoeba::cuda {
namespace {

constexpr int kMaxThreads = kMaxProductWarps * kWarpLanes;

struct RowHeader {
  InputChunk chunks[kMaxProductWarps];
  ProductTask task;
  float runs[kMaxFusedNormCols / kNormRunCols];
  float norm_scale;
  bool is_last;
};

// Fills the header's task, which costs no registers there. Returns false if its
// expert has no slot.
__device__ bool FindTask(const ProductArgs& args, RowHeader& header) {
  const Choices& choices = args.choices;
  const auto index = static_cast<int>(blockIdx.y);
  const bool listed = choices.experts == nullptr;
  const int expert = listed ? 0 : choices.experts[index];
  const int slot = listed ? 0 : choices.slots[expert];
  if (slot < 0) return false;
  ProductTask& task = header.task;
  if (Thread() == 0) task = args.tasks[listed ? index : 0];
  if (Thread() == 0 && !listed) {
    task.in.first = index / choices.per_input;
    task.out.first = index;
    for (int i = 0; i < task.target.operand_count(); ++i) {
      Operand& operand = task.target.operands[i];
      operand.data += slot * choices.slot_bytes;
      if (choices.biases != nullptr)
        operand.bias = choices.biases[expert].*choices.bias_of[i];
    }
  }
  __syncthreads();
  return true;
}

// Every block finds the scale for itself, which is quicker than a launch.
__device__ void StartNorm(const ProductArgs& args, const float* row,
                          RowHeader& header) {
  const RmsWeights& norm = args.fusions.norm;
  const int cols = args.inputs.cols;
  const float scale =
      NormScale(RowSum(cols, header.runs, AddSquare{row}), cols, norm.epsilon);
  if (Thread() == 0) header.norm_scale = scale;
  __syncthreads();
  if (blockIdx.x > 0 || static_cast<int>(blockIdx.y) >= args.inputs.rows)
    return;
  float* normed = args.fusions.normed + int64_t{cols} * blockIdx.y;
  for (int i = Thread(); i < cols; i += Threads())
    normed[i] = row[i] * scale * norm.weight[i];
}

// Whether this is the last of `blocks` to get here. It then sees what they all
// wrote. A whole block calls it.
__device__ bool IsLast(int32_t& counter, int blocks, RowHeader& header) {
  __threadfence();
  __syncthreads();
  if (Thread() == 0) {
    header.is_last = atomicAdd(&counter, 1) == blocks - 1;
    if (header.is_last) counter = 0;
  }
  __syncthreads();
  __threadfence();
  return header.is_last;
}

__device__ void CombineIfLast(const ProductArgs& args, RowHeader& header) {
  const WeightedSum& sum = args.fusions.sum;
  const int row = static_cast<int>(blockIdx.y) / sum.weights.cols;
  if (!IsLast(args.counters[row * gridDim.x + blockIdx.x], sum.weights.cols,
              header))
    return;
  const int width = args.panels * kPanelRows;
  const int col = static_cast<int>(blockIdx.x) * width + Thread();
  if (Thread() >= width || col >= sum.x.cols) return;
  CombineValue({args.tasks[0].target.out, args.choices.count, sum.x.cols}, sum,
               row, col, [](int index) { return index; });
}

template <InputForm kForm>
__device__ __forceinline__ bool RunTask(const ProductArgs& args,
                                        RowHeader& header) {
  if (!FindTask(args, header)) return false;
  const WarpTask<kForm> task(args, header.task,
                             reinterpret_cast<TileSums*>(&header + 1));
  task.PrefetchFirstChunks();
  const float* row = args.inputs.Input(task.Input(0));
  if (args.fusions.norm.weight != nullptr) StartNorm(args, row, header);
  const auto value_at = [&](int col) {
    const float* weight = args.fusions.norm.weight;
    return weight != nullptr ? row[col] * header.norm_scale * weight[col]
                             : row[col];
  };
  InputChunk& own = header.chunks[Warp()];
  task.Run(
      1, [](int /*first*/) {},
      [&](int chunk) {
        __syncwarp();
        PrepareChunk<kForm>(value_at, args.inputs.cols, chunk, own);
        __syncwarp();
        return OneInput{&own};
      });
  return true;
}

// Three blocks to a multiprocessor let all of a token's experts start at once.
template <InputForm kForm>
__global__ void __launch_bounds__(kMaxThreads, 3)
    MultiplyRow(const __grid_constant__ ProductArgs args) {
  RowHeader& header = *SharedMemory<RowHeader>();
  if (RunTask<kForm>(args, header) && args.fusions.sum.x.data != nullptr) {
    CombineIfLast(args, header);
  }
}

// The ranks follow the sums.
template <InputForm kForm>
__global__ void __launch_bounds__(kMaxThreads, 2)
    MultiplyAndRoute(const __grid_constant__ ProductArgs args) {
  RowHeader& header = *SharedMemory<RowHeader>();
  RunTask<kForm>(args, header);
  const auto row = static_cast<int>(blockIdx.y);
  if (IsLast(args.counters[row], static_cast<int>(gridDim.x), header) &&
      Warp() == 0) {
    RouteRow(args.fusions.route, row,
             *reinterpret_cast<Ranks*>(
                 reinterpret_cast<TileSums*>(&header + 1) + Threads()));
  }
}

}  // namespace

Kernel<ProductArgs> RowKernel(InputForm form, int warps, int warp_tiles) {
  using enum InputForm;
  void (*const entries[])(ProductArgs) = {
      MultiplyRow<kShortBlocks>, MultiplyRow<kLongBlocks>, MultiplyRow<kFloats>,
      MultiplyRow<kHalves>, MultiplyRow<kBrainHalves>};
  return Shaped<RowHeader>(entries[static_cast<int>(form)], warps, warp_tiles);
}

Kernel<ProductArgs> RouterKernel(InputForm form, int warps) {
  using enum InputForm;
  void (*const entries[])(ProductArgs) = {MultiplyAndRoute<kFloats>,
                                          MultiplyAndRoute<kHalves>,
                                          MultiplyAndRoute<kBrainHalves>};
  return Shaped<RowHeader>(
      entries[static_cast<int>(form) - static_cast<int>(kFloats)], warps, 1,
      sizeof(Ranks));
}

}  // namespace amoeba::cuda
