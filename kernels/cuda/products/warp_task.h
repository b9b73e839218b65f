// What the row kernel and the tile kernel have in common.
#ifndef AMOEBA_KERNELS_CUDA_PRODUCTS_WARP_TASK_H_
#define AMOEBA_KERNELS_CUDA_PRODUCTS_WARP_TASK_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/device_code.h"
#include "kernels/cuda/products/activation.h"
#include "kernels/cuda/products/chunk_product.h"
#include "kernels/cuda/products/decoders.h"
#include "kernels/cuda/products/kernels.h"

namespace amoeba::cuda {

// How many of its chunks a warp has on their way from memory to the L2 cache.
// That keeps far more bytes in flight than its registers could hold.
inline constexpr int kChunksAhead = 2;
inline constexpr int kPrefetchBytes = 64;

// A block's shared memory starts with a `Header`. Then come the `TileSums`, as
// [warp][operand][tile][lane], and `more_bytes`.
template <typename Header>
Kernel<ProductArgs> Shaped(void (*entry)(ProductArgs), int warps,
                           int warp_tiles, size_t more_bytes = 0) {
  const int threads = warps * kWarpLanes;
  return {
      entry, threads,
      static_cast<int>(sizeof(Header) +
                       sizeof(TileSums) * threads * warp_tiles + more_bytes)};
}

// A warp's part in its block's task. The first of the warps that share a panel
// keeps the totals.
template <InputForm kForm>
class WarpTask {
 public:
  __device__ WarpTask(const ProductArgs& args, const ProductTask& task,
                      TileSums* block_sums)
      : args_(args),
        task_(task),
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
  // Before each round of chunks they all call `start`, with the first.
  template <typename Start, typename InputsOf>
  __device__ void Run(int tiles, const Start& start,
                      const InputsOf& inputs_of) const {
    for (int first = 0; first < chunks_; first += args_.splits) {
      const int chunk = first + split_;
      Prefetch(chunk + kChunksAhead * args_.splits);
      start(first);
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
      } else if (target.ending == Ending::kAdded) {
        out += args_.scale * value;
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

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_PRODUCTS_WARP_TASK_H_
