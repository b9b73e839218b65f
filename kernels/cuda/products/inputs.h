// The inputs of a product on the device: how they are prepared, and the two
// ways in which a warp multiplies them by int8 weights.
//
// Both follow the MMA's layout. Lane 4 * p + q holds quarter q of each 16
// weights of panel rows 2 * p and 2 * p + 1. Sum i of a lane belongs to row
// 2 * p + i / 2 and to input 2 * q + i % 2 of a tile.
#ifndef AMOEBA_KERNELS_CUDA_PRODUCTS_INPUTS_H_
#define AMOEBA_KERNELS_CUDA_PRODUCTS_INPUTS_H_

#include <cstdint>

#include "kernels/cuda/device_code.h"
#include "kernels/cuda/products/kernels.h"
#include "kernels/op_types.h"

namespace amoeba::cuda {

__device__ inline int RowPair() { return Lane() >> 2; }
__device__ inline int Quarter() { return Lane() & 3; }

// The largest of the magnitudes of `kLanes` lanes, as the bits of a float.
// Compared as integers, NaNs are the largest, so they reach the output.
template <int kLanes>
__device__ uint32_t LargestBits(uint32_t own) {
  return WarpReduce<kLanes>(own,
                            [](uint32_t a, uint32_t b) { return max(a, b); });
}

__device__ inline uint32_t RoundToInt8(const float (&values)[4], float range) {
  const float steps_per_unit = 127 / fmaxf(range, kLeastActivationRange);
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    word |= (__float2int_rn(values[i] * steps_per_unit) & 0xFFU) << (8 * i);
  }
  return word;
}

// The power of two by which a chunk's values are divided to make them halves,
// given the bits of the largest.
__device__ inline float HalfUnit(uint32_t largest) {
  const uint32_t least = __float_as_uint(0x1p-100f);
  return __uint_as_float(max(largest, least) & 0x7F800000) * 0x1p-14f;
}

// The nearest half, and then the nearest to what that leaves over.
__device__ inline uint32_t TwoHalfTerms(float value) {
  const auto first = static_cast<uint16_t>(PackHalves(value, 0));
  return PackHalves(value, value - HalfToFloat(first));
}

__device__ inline uint32_t TwoBrainTerms(float value) {
  return PackBrainHalves(value,
                         value - __uint_as_float(PackBrainHalves(0, value)));
}

// A warp brings one chunk of a row into `kForm`. `value_at` gives a column. A
// lane makes a word of each half.
template <InputForm kForm, typename ValueAt>
__device__ void PrepareChunk(const ValueAt& value_at, int cols, int chunk,
                             InputChunk& out) {
  constexpr int kWordCols = ChunkCols(kForm) / (2 * kWarpLanes);
  constexpr int kBlockWords = kForm == InputForm::kShortBlocks ? 8 : 64;
  float values[2][kWordCols];
  uint32_t largest[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int col = ((2 * chunk + half) * kWarpLanes + Lane()) * kWordCols;
#pragma unroll
    for (int i = 0; i < kWordCols; ++i) {
      values[half][i] = col < cols ? value_at(col + i) : 0;
      largest[half] =
          max(largest[half], __float_as_uint(fabsf(values[half][i])));
    }
  }
  if constexpr (kForm == InputForm::kShortBlocks) {
    largest[0] = LargestBits<kBlockWords>(largest[0]);
    largest[1] = LargestBits<kBlockWords>(largest[1]);
  } else if constexpr (kForm == InputForm::kLongBlocks ||
                       kForm == InputForm::kHalves) {
    largest[0] = largest[1] =
        LargestBits<kWarpLanes>(max(largest[0], largest[1]));
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int index = half * kWarpLanes + Lane();
    uint32_t& word = out.words[index / 16][index % 4][index / 4 % 4];
    if constexpr (kForm == InputForm::kFloats) {
      word = __float_as_uint(values[half][0]);
    } else if constexpr (kForm == InputForm::kBrainHalves) {
      word = TwoBrainTerms(values[half][0]);
    } else if constexpr (kForm == InputForm::kHalves) {
      const float unit = HalfUnit(largest[half]);
      word = TwoHalfTerms(values[half][0] * (1 / unit));
      if (index == 0) out.scales.of[0] = unit;
    } else {
      const float range = __uint_as_float(largest[half]);
      word = RoundToInt8(values[half], range);
      if (index % kBlockWords == 0)
        out.scales.of[index / kBlockWords] = range / 127;
    }
  }
}

// The lane's quarter of each group of four words, in the `part`-th run of
// `kWords` of the chunk's 16 groups.
template <int kWords>
__device__ void LoadQuarters(const InputChunk& chunk, uint32_t (&words)[kWords],
                             int part = 0) {
#pragma unroll
  for (int i = 0; i < kWords / 4; ++i) {
    const uint4 four = *reinterpret_cast<const uint4*>(
        chunk.words[part * kWords / 4 + i][Quarter()]);
    words[4 * i] = four.x;
    words[4 * i + 1] = four.y;
    words[4 * i + 2] = four.z;
    words[4 * i + 3] = four.w;
  }
}

// A chunk of a single input, which stands for every input of one tile.
struct OneInput {
  // Only even sums count, and the four lanes of a pair of rows each have a
  // part.
  static constexpr int kSumStep = 2;
  static constexpr int kLanesPerSum = 4;

  const InputChunk* chunk;

  static __device__ int tiles() { return 1; }
  __device__ const InputChunk& operator[](int /*input*/) const {
    return *chunk;
  }

  // Takes 16 * `kGroups` columns.
  template <int kGroups>
  static __device__ void Dot(int32_t (&sums)[4],
                             const uint32_t (&weights)[2 * kGroups],
                             const uint32_t (&input)[kGroups]) {
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      sums[i % 2 * 2] = __dp4a(static_cast<int>(weights[i]),
                               static_cast<int>(input[i / 2]), sums[i % 2 * 2]);
    }
  }
};

// A chunk of each input of several tiles, in global or in shared memory.
struct TiledInputs {
  static constexpr int kSumStep = 1;
  static constexpr int kLanesPerSum = 1;

  const uint4* start;
  const int* offsets;  // From `start`, by input.
  int tile_count;

  __device__ int tiles() const { return tile_count; }
  __device__ const InputChunk& operator[](int input) const {
    return *reinterpret_cast<const InputChunk*>(start + offsets[input]);
  }

  template <int kGroups>
  static __device__ void Dot(int32_t (&sums)[4],
                             const uint32_t (&weights)[2 * kGroups],
                             const uint32_t (&input)[kGroups]) {
    MmaInt8(sums, weights, input);
  }
};

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_PRODUCTS_INPUTS_H_
