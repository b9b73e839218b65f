// The kernels that read weights, and their arguments.
//
// A product is cut along its sum into chunks of a fixed length. A warp takes a
// chunk of a panel, and finds the chunk's share of an output from zero: by
// exact integer sums, or by a fixed run of MMAs. The shares are then added in
// the order of their chunks. The bits therefore depend on neither the kernel,
// nor the shape of its launch, nor the other rows.
#ifndef AMOEBA_KERNELS_CUDA_PRODUCTS_KERNELS_H_
#define AMOEBA_KERNELS_CUDA_PRODUCTS_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "base/activation.h"
#include "base/tensor.h"
#include "kernels/cuda/choice_kernels.h"
#include "kernels/cuda/kernel.h"
#include "kernels/op_types.h"

namespace amoeba::cuda {

// Of packed weights. It is the height of an MMA, and that of AVX2's panels.
inline constexpr int kPanelRows = 16;
// The input rows of one MMA.
inline constexpr int kTileRows = 8;
inline constexpr int kMaxProductWarps = 8;
// The warps of the tile kernel that a multiprocessor's registers hold.
inline constexpr int kResidentTileWarps = 12;
// A block's warps together hold at most this many tiles of sums.
inline constexpr int kMaxBlockTiles = 64;
inline constexpr int kMaxTaskTiles = 8;

// What weights need of their inputs.
enum class InputForm : uint8_t {
  kShortBlocks,  // Int8s, in blocks of 32.
  kLongBlocks,   // And of 256.
  kFloats,
  // Two terms of 16 bits, whose sum is the value. F16 has so little range that
  // a chunk of those has a scale.
  kHalves,
  kBrainHalves,
};

inline constexpr InputForm kInputForms[] = {
    InputForm::kShortBlocks, InputForm::kLongBlocks, InputForm::kFloats,
    InputForm::kHalves, InputForm::kBrainHalves};

constexpr bool IsInt8(InputForm form) { return form < InputForm::kFloats; }

constexpr InputForm FormOf(WeightType type) {
  if (const int values = Int8BlockValues(type); values > 0) {
    return values == 32 ? InputForm::kShortBlocks : InputForm::kLongBlocks;
  }
  if (type == WeightType::kF32) return InputForm::kFloats;
  return type == WeightType::kBF16 ? InputForm::kBrainHalves
                                   : InputForm::kHalves;
}

constexpr int ChunkCols(InputForm form) {
  return IsInt8(form) ? kGpuRunCols : 64;
}

struct alignas(16) InputScales {
  float of[8];  // By block.
};

// A chunk of one input row in some form, filled up with zeros. A word is one
// value or four int8s. Word 16 * i + 4 * j + q of the chunk is words[i][q][j],
// so that a lane, which needs every fourth word, loads 16 bytes at a time.
struct InputChunk {
  uint32_t words[4][4][4];
  InputScales scales;
};

// Rows of floats. Each has `slices` slices of `cols` values, which count as
// inputs of their own: input s * rows + r is slice s of row r.
struct InputRows {
  const float* data = nullptr;
  int rows = 0;
  int cols = 0;
  int row_stride = 0;
  int slices = 1;
  int slice_stride = 0;

  constexpr const float* Input(int index) const {
    const int slice = slices == 1 ? 0 : index / rows;
    return data + int64_t{index - slice * rows} * row_stride +
           int64_t{slice} * slice_stride;
  }
};

// Brings inputs into a form. A warp takes a chunk.
struct PrepareArgs {
  InputRows inputs;
  InputChunk* out;  // [inputs][chunks]
};

// Weights, and what is added to their products.
struct Operand {
  const std::byte* data = nullptr;
  const float* bias = nullptr;
  int panel_bytes = 0;
  int chunk_bytes = 0;  // Of a panel.
  WeightType type = WeightType::kF32;
};

// What a product stores.
enum class Ending : uint8_t {
  kPlain,
  kAdded,  // To what the output held, times `ProductArgs::scale`.
  kActivated,
  kGated,          // By the product of a second operand.
  kGatedByOutput,  // By what the output held before.
};

// A product, but for its rows. Its operands take inputs of one form.
struct ProductTarget {
  Operand operands[2];
  float* out = nullptr;
  int out_stride = 0;
  int outputs = 0;  // Rows of an operand.
  Ending ending = Ending::kPlain;

  constexpr int operand_count() const {
    return ending == Ending::kGated ? 2 : 1;
  }
};

// Consecutive rows, or consecutive entries of `ProductArgs::lists`.
struct RowRun {
  int first = 0;
  bool listed = false;

  constexpr int Row(const int32_t* lists, int i) const {
    return listed ? lists[first + i] : first + i;
  }
};

// As many rows of a product as one block takes.
struct ProductTask {
  ProductTarget target;
  RowRun in;
  RowRun out;
  int rows = 0;
};

// Makes the only task one for each of `count` choices, with that expert's slot
// and biases. Task y takes input y / `per_input`, and fills row y.
struct Choices {
  const int32_t* experts = nullptr;  // Null if the host has listed the tasks.
  int count = 0;
  int per_input = 1;
  const int32_t* slots = nullptr;
  int64_t slot_bytes = 0;
  const ExpertBiases* biases = nullptr;
  const float* ExpertBiases::* bias_of[2] = {};  // By operand.
};

inline constexpr int kMaxFusedNormCols = 16384;
// Counters of the blocks that have ended. They are zero between launches.
inline constexpr int kProductCounters = 16384;

// The ops that the row kernel does besides. Each is left out if it has no data.
struct Fusions {
  // Norms the inputs first, and writes those to `normed` too. Task i must then
  // take input i, for all inputs.
  RmsWeights norm;
  float* normed = nullptr;
  // The last block of a row routes it. Only the router's kernel does this.
  RouteArgs route = {};
  // The last block to fill some columns of a row's parts combines those.
  WeightedSum sum;
};

// Block (x, y) takes the x-th few panels of task y. Each `splits` of its warps
// share a panel, and take its chunks in turn.
struct ProductArgs {
  InputRows inputs;
  Activation activation;
  float scale;
  Choices choices;  // Only for the row kernel.
  Fusions fusions;

  // The launch sets the rest.
  const InputChunk* prepared;  // The same inputs, for the tile kernel.
  const int32_t* lists;
  int32_t* counters;
  int splits;
  int panels;      // Of a block.
  int warp_tiles;  // The most that a task has, times its operands.
  // If set, the tile kernel passes this many inputs through shared memory, a
  // chunk ahead of their use. It needs one split.
  int staged_rows;
  List<ProductTask, 8> tasks;
};

// Block (x, y) takes the y-th few columns of token x, one to a thread.
struct EmbedArgs {
  Operand table;
  float scale;
  Tensor<float> out;
  List<int32_t, 64> tokens;
};

Kernel<PrepareArgs> PrepareKernel(InputForm form);

// For tasks of one row, which are bound by memory and too brief to wait for
// another launch: each warp prepares its own chunks. Integer sums use dp4a.
Kernel<ProductArgs> RowKernel(InputForm form, int warps, int warp_tiles);
// The same with `Fusions::route`, for forms other than int8.
Kernel<ProductArgs> RouterKernel(InputForm form, int warps);

// For tasks of up to `kMaxTaskTiles` tiles, on the tensor cores.
Kernel<ProductArgs> TileKernel(InputForm form, int warps, int warp_tiles,
                               int staged_rows);

Kernel<EmbedArgs> EmbedKernel();

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_PRODUCTS_KERNELS_H_
