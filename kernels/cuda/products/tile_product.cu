#include <cstddef>
#include <cstdint>

#include "kernels/cuda/device_code.h"
#include "kernels/cuda/products/inputs.h"
#include "kernels/cuda/products/kernels.h"
#include "kernels/cuda/products/warp_task.h"

namespace amoeba::cuda {
namespace {

constexpr int kPrepareWarps = 4;
constexpr int kChunkVectors = sizeof(InputChunk) / sizeof(uint4);
// The spare two put the inputs that are loaded together in different banks.
constexpr int kStagedVectors = kChunkVectors + 2;

// Two stages follow the sums, each of [input][kStagedVectors].
struct alignas(16) TileHeader {
  // Of each input, in vectors.
  int prepared[kMaxTaskTiles * kTileRows];
  int staged[kMaxTaskTiles * kTileRows];
};

template <InputForm kForm>
__global__ void __launch_bounds__(kPrepareWarps* kWarpLanes)
    Prepare(const __grid_constant__ PrepareArgs args) {
  const int chunks = CeilDiv(args.inputs.cols, ChunkCols(kForm));
  const int index = static_cast<int>(blockIdx.x) * kPrepareWarps + Warp();
  if (index >= args.inputs.rows * args.inputs.slices * chunks) return;
  const float* row = args.inputs.Input(index / chunks);
  PrepareChunk<kForm>([row](int col) { return row[col]; }, args.inputs.cols,
                      index % chunks, args.out[index]);
}

__device__ const uint4* PreparedChunk(const ProductArgs& args, int chunk) {
  return reinterpret_cast<const uint4*>(args.prepared + chunk);
}

__device__ uint4* StageOf(const ProductArgs& args, int chunk) {
  auto* sums = reinterpret_cast<TileSums*>(SharedMemory<TileHeader>() + 1);
  return reinterpret_cast<uint4*>(sums + Threads() * args.warp_tiles) +
         chunk % 2 * args.staged_rows * kStagedVectors;
}

// Starts to copy a chunk of the first `rows` inputs to its stage.
__device__ void Stage(const ProductArgs& args, int chunk, int rows) {
  const TileHeader& header = *SharedMemory<TileHeader>();
#pragma unroll 1
  for (int i = Thread(); i < rows * kChunkVectors; i += Threads()) {
    const int row = i / kChunkVectors;
    CopyAsync(
        StageOf(args, chunk) + header.staged[row] + i % kChunkVectors,
        PreparedChunk(args, chunk) + header.prepared[row] + i % kChunkVectors);
  }
  CommitCopies();
}

// The bounds only share the registers out. Blocks are smaller.
template <InputForm kForm>
__global__ void __launch_bounds__(kResidentTileWarps* kWarpLanes, 1)
    MultiplyTiles(const __grid_constant__ ProductArgs args) {
  auto* header = SharedMemory<TileHeader>();
  const WarpTask<kForm> task(args, args.tasks[static_cast<int>(blockIdx.y)],
                             reinterpret_cast<TileSums*>(header + 1));
  task.PrefetchFirstChunks();
  // The last row fills its tile up.
  const int tiles = CeilDiv(task.rows(), kTileRows);
  for (int row = Thread(); row < tiles * kTileRows; row += Threads()) {
    const int real = min(row, task.rows() - 1);
    header->prepared[row] = task.Input(real) * task.chunks() * kChunkVectors;
    header->staged[row] = real * kStagedVectors;
  }
  __syncthreads();
  const bool staged = args.staged_rows > 0;
  if (staged) Stage(args, 0, task.rows());
  const auto start = [&](int chunk) {
    if (!staged) return;
    AwaitCopies<0>();
    __syncthreads();  // This chunk is there, and the one before is done with.
    if (chunk + 1 < task.chunks()) Stage(args, chunk + 1, task.rows());
  };
  task.Run(tiles, start, [&](int chunk) {
    return staged ? TiledInputs{StageOf(args, chunk), header->staged, tiles}
                  : TiledInputs{PreparedChunk(args, chunk), header->prepared,
                                tiles};
  });
}

}  // namespace

Kernel<PrepareArgs> PrepareKernel(InputForm form) {
  using enum InputForm;
  void (*const entries[])(PrepareArgs) = {
      Prepare<kShortBlocks>, Prepare<kLongBlocks>, Prepare<kFloats>,
      Prepare<kHalves>, Prepare<kBrainHalves>};
  return {entries[static_cast<int>(form)], kPrepareWarps * kWarpLanes};
}

Kernel<ProductArgs> TileKernel(InputForm form, int warps, int warp_tiles,
                               int staged_rows) {
  using enum InputForm;
  void (*const entries[])(ProductArgs) = {
      MultiplyTiles<kShortBlocks>, MultiplyTiles<kLongBlocks>,
      MultiplyTiles<kFloats>, MultiplyTiles<kHalves>,
      MultiplyTiles<kBrainHalves>};
  return Shaped<TileHeader>(entries[static_cast<int>(form)], warps, warp_tiles,
                            sizeof(uint4) * 2 * staged_rows * kStagedVectors);
}

}  // namespace amoeba::cuda
