#include <cstddef>
#include <cstdint>

#include "kernels/cuda/device_code.h"
#include "kernels/cuda/products/chunk_product.h"
#include "kernels/cuda/products/decoders.h"
#include "kernels/cuda/products/inputs.h"
#include "kernels/cuda/products/kernels.h"

namespace amoeba::cuda {
namespace {

constexpr int kMaxThreads = kMaxProductWarps * kWarpLanes;
constexpr int kPrepareWarps = 4;
// How many of its chunks a warp has on their way from memory to the L2 cache.
// That keeps far more bytes in flight than its registers could hold.
constexpr int kChunksAhead = 2;
constexpr int kPrefetchBytes = 64;

// Shared memory starts with one of these. Then come the `TileSums`, as
// [warp][operand][tile][lane].
struct RowHeader {
  InputChunk chunks[kMaxProductWarps];
};
struct alignas(16) TileHeader {
  int offsets[kMaxTaskTiles * kTileRows];
};

template <InputForm kForm>
__global__ void __launch_bounds__(kPrepareWarps* kWarpLanes)
    Prepare(const __grid_constant__ PrepareArgs args) {
  const int chunks = CeilDiv(args.inputs.cols, ChunkCols(kForm));
  const int index = static_cast<int>(blockIdx.x) * kPrepareWarps + Warp();
  if (index >= args.inputs.rows * args.inputs.slices * chunks) return;
  PrepareChunk<kForm>(args.inputs.Input(index / chunks), args.inputs.cols,
                      index % chunks, args.out[index]);
}

__device__ float Activate(const Activation& activation, float x) {
  if (activation.kind == Activation::kRelu) return x < 0 ? 0 : x;
  float slope = 1;
  if (activation.kind == Activation::kClamped) {
    x = x > activation.limit ? activation.limit : x;
    slope = Activation::kClampedSlope;
  } else if (activation.kind == Activation::kGelu) {
    // (1 + tanh(y)) / 2 is sigmoid(2 * y), and this is 2 * sqrt(2 / pi).
    slope = 1.5957691216f * fmaf(0.044715f * x, x, 1);
  }
  return x * Sigmoid(slope * x);
}

__device__ float Gated(const Activation& activation, float gate, float up) {
  if (activation.kind == Activation::kClamped) {
    up = (fabsf(up) > activation.limit ? copysignf(activation.limit, up) : up) +
         1;
  }
  return Activate(activation, gate) * up;
}

// A warp's part in its block's task. The first of the warps that share a panel
// keeps the totals.
template <InputForm kForm>
class WarpTask {
 public:
  __device__ WarpTask(const ProductArgs& args, TileSums* block_sums)
      : args_(args),
        task_(args.tasks[static_cast<int>(blockIdx.y)]),
        warp_(__shfl_sync(kAllLanes, Warp(), 0)),
        split_(warp_ % args.splits),
        panel_(static_cast<int>(blockIdx.x) * args.panels +
               warp_ / args.splits),
        chunks_(CeilDiv(args.inputs.cols, ChunkCols(kForm))),
        operands_(task_.target.operand_count()),
        has_panel_(panel_ * kPanelRows < task_.target.outputs),
        sums_(block_sums + warp_ * args.warp_tiles * kWarpLanes + Lane()) {}

  __device__ int chunks() const { return chunks_; }
  __device__ int rows() const { return task_.rows; }
  __device__ int Input(int row) const { return task_.in.Row(args_.lists, row); }

  __device__ void PrefetchFirstChunks() const {
    for (int i = 0; i < kChunksAhead; ++i) Prefetch(split_ + i * args_.splits);
  }

  // All the threads of the block call it. `inputs_of` gives a chunk's inputs.
  template <typename InputsOf>
  __device__ void Run(int tiles, const InputsOf& inputs_of) const {
    for (int first = 0; first < chunks_; first += args_.splits) {
      const int chunk = first + split_;
      Prefetch(chunk + kChunksAhead * args_.splits);
      if (has_panel_ && chunk < chunks_) {
        Multiply(chunk, inputs_of(chunk), split_ == 0 && first > 0);
      }
      if (args_.splits == 1) continue;
      __syncthreads();
      if (has_panel_ && split_ == 0) {
        Collect(min(args_.splits, chunks_ - first), operands_ * tiles);
      }
      __syncthreads();
    }
    if (has_panel_ && split_ == 0) Store(tiles);
  }

 private:
  __device__ const std::byte* Panel(const Operand& operand) const {
    return operand.data + int64_t{panel_} * operand.panel_bytes;
  }

  __device__ void Prefetch(int chunk) const {
    if (!has_panel_ || chunk >= chunks_) return;
#pragma unroll 1
    for (int i = 0; i < operands_; ++i) {
      const Operand& operand = task_.target.operands[i];
      const int end =
          min((chunk + 1) * operand.chunk_bytes, operand.panel_bytes);
#pragma unroll 1
      for (int offset = chunk * operand.chunk_bytes + Lane() * kPrefetchBytes;
           offset < end; offset += kWarpLanes * kPrefetchBytes) {
        PrefetchToL2(Panel(operand) + offset);
      }
    }
  }

  template <typename Inputs>
  __device__ void Multiply(int chunk, const Inputs& inputs, bool add) const {
#pragma unroll 1
    for (int i = 0; i < operands_; ++i) {
      const Operand& operand = task_.target.operands[i];
      const PanelChunk at = {Panel(operand), args_.inputs.cols, chunk};
      TileSums* sums = sums_ + i * inputs.tiles() * kWarpLanes;
      WithType<kForm>(operand.type, [&](auto type) {
        MultiplyChunk<decltype(type)::value>(at, inputs, add, sums);
      });
    }
  }

  // Adds the shares of the following warps, in their order.
  __device__ void Collect(int warps, int tiles) const {
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
      TileSums total = sums_[tile * kWarpLanes];
#pragma unroll 2
      for (int warp = 1; warp < warps; ++warp) {
        total += sums_[(warp * args_.warp_tiles + tile) * kWarpLanes];
      }
      sums_[tile * kWarpLanes] = total;
    }
  }

  // Lanes take the outputs in their order in memory, not that of the sums.
  __device__ void Store(int tiles) const {
    __syncwarp();
    const ProductTarget& target = task_.target;
    const int panel_row = Lane() % kPanelRows;
    const int output = panel_ * kPanelRows + panel_row;
    if (output >= target.outputs) return;
    const auto total = [&](int operand, int row) {
      const int tile = operand * tiles + row / kTileRows;
      const int lane = panel_row / 2 * 4 + row % kTileRows / 2;
      const float sum = sums_[tile * kWarpLanes + lane - Lane()]
                            .of[panel_row % 2 * 2 + row % 2];
      const float* bias = target.operands[operand].bias;
      return bias != nullptr ? sum + bias[output] : sum;
    };
#pragma unroll 1
    for (int row = Lane() / kPanelRows; row < task_.rows;
         row += kWarpLanes / kPanelRows) {
      float& out = target.out[int64_t{task_.out.Row(args_.lists, row)} *
                                  target.out_stride +
                              output];
      const float value = total(0, row);
      if (target.ending == Ending::kPlain) {
        out = value;
      } else if (target.ending == Ending::kActivated) {
        out = Activate(args_.activation, value);
      } else {
        const float gate =
            target.ending == Ending::kGated ? total(1, row) : out;
        out = Gated(args_.activation, gate, value);
      }
    }
  }

  const ProductArgs& args_;
  const ProductTask& task_;
  // From a shuffle, so that the compiler knows that the lanes do not diverge.
  int warp_;
  int split_;
  int panel_;
  int chunks_;
  int operands_;
  bool has_panel_;
  TileSums* sums_;  // The lane's first.
};

// Three blocks to a multiprocessor let all of a token's experts start at once.
// Short blocks have too many factors for so few registers.
template <InputForm kForm>
__global__ void __launch_bounds__(kMaxThreads,
                                  kForm == InputForm::kShortBlocks ? 2 : 3)
    MultiplyRow(const __grid_constant__ ProductArgs args) {
  auto* header = SharedMemory<RowHeader>();
  const WarpTask<kForm> task(args, reinterpret_cast<TileSums*>(header + 1));
  task.PrefetchFirstChunks();
  const float* row = args.inputs.Input(task.Input(0));
  InputChunk& own = header->chunks[Warp()];
  task.Run(1, [&](int chunk) {
    __syncwarp();
    PrepareChunk<kForm>(row, args.inputs.cols, chunk, own);
    __syncwarp();
    return OneInput{&own};
  });
}

// The bounds only share the registers out. Blocks are smaller.
template <InputForm kForm>
__global__ void __launch_bounds__(kResidentTileWarps* kWarpLanes, 1)
    MultiplyTiles(const __grid_constant__ ProductArgs args) {
  auto* header = SharedMemory<TileHeader>();
  const WarpTask<kForm> task(args, reinterpret_cast<TileSums*>(header + 1));
  task.PrefetchFirstChunks();
  // The last row fills its tile up.
  const int tiles = CeilDiv(task.rows(), kTileRows);
  for (int row = Thread(); row < tiles * kTileRows;
       row += static_cast<int>(blockDim.x)) {
    header->offsets[row] =
        task.Input(min(row, task.rows() - 1)) * task.chunks();
  }
  __syncthreads();
  task.Run(tiles, [&](int chunk) {
    return TiledInputs{args.prepared + chunk, header->offsets, tiles};
  });
}

template <typename Header>
Kernel<ProductArgs> Shaped(void (*entry)(ProductArgs), int warps,
                           int warp_tiles) {
  const int threads = warps * kWarpLanes;
  return {entry, threads,
          static_cast<int>(sizeof(Header) +
                           sizeof(TileSums) * threads * warp_tiles)};
}

}  // namespace

Kernel<PrepareArgs> PrepareKernel(InputForm form) {
  void (*const entries[])(PrepareArgs) = {Prepare<InputForm::kFloats>,
                                          Prepare<InputForm::kShortBlocks>,
                                          Prepare<InputForm::kLongBlocks>};
  return {entries[static_cast<int>(form)], kPrepareWarps * kWarpLanes};
}

Kernel<ProductArgs> RowKernel(InputForm form, int warps, int warp_tiles) {
  void (*const entries[])(ProductArgs) = {MultiplyRow<InputForm::kFloats>,
                                          MultiplyRow<InputForm::kShortBlocks>,
                                          MultiplyRow<InputForm::kLongBlocks>};
  return Shaped<RowHeader>(entries[static_cast<int>(form)], warps, warp_tiles);
}

Kernel<ProductArgs> TileKernel(InputForm form, int warps, int warp_tiles) {
  void (*const entries[])(ProductArgs) = {
      MultiplyTiles<InputForm::kFloats>, MultiplyTiles<InputForm::kShortBlocks>,
      MultiplyTiles<InputForm::kLongBlocks>};
  return Shaped<TileHeader>(entries[static_cast<int>(form)], warps, warp_tiles);
}

}  // namespace amoeba::cuda
