// One warp's product of one chunk of a panel. It decodes the weights once, from
// global memory straight into registers, and passes tiles of inputs by them.
// inputs.h says which lane holds what.
#ifndef AMOEBA_KERNELS_CUDA_PRODUCTS_CHUNK_PRODUCT_H_
#define AMOEBA_KERNELS_CUDA_PRODUCTS_CHUNK_PRODUCT_H_

#include <cfloat>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/device_code.h"
#include "kernels/cuda/products/codebook_decoders.h"
#include "kernels/cuda/products/decoders.h"
#include "kernels/cuda/products/inputs.h"
#include "kernels/cuda/products/joined_decoders.h"
#include "kernels/cuda/products/kernels.h"

namespace amoeba::cuda {

// A chunk of a panel whose rows have `cols` weights. Past their end it repeats
// their last block, which meets inputs of zero.
struct PanelChunk {
  const std::byte* panel;
  int cols;
  int chunk;
};

// A lane's sums for one tile.
struct alignas(16) TileSums {
  float of[4];

  __device__ void operator+=(const TileSums& other) {
#pragma unroll
    for (int i = 0; i < 4; ++i) of[i] += other.of[i];
  }
};

// It holds `kHeld` of the chunk's 16 groups, those of the `part`-th such run.
template <WeightType kType, int kHeld = 16>
class QuantChunk {
 public:
  __device__ explicit QuantChunk(const PanelChunk& at, int part = 0)
      : part_(part) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      int index = (at.chunk * (16 / kHeld) + part) * kBlocks + block;
      if (kBlocks > 1) index = min(index, at.cols / kPartValues<kType> - 1);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        Decode(PackedBlock<kType>(at.panel, index, {RowPair(), row, Quarter()}),
               block, row);
      }
    }
  }

  // `shares` are those of the parts before it.
  template <typename Inputs>
  __device__ TileSums Multiply(const Inputs& inputs, int first_input,
                               TileSums shares = {}) const {
    uint32_t input[kHeld];
    LoadQuarters(inputs[first_input + RowPair()], input, part_);
    const InputScales* scales[2] = {
        &inputs[first_input + 2 * Quarter()].scales,
        &inputs[first_input + 2 * Quarter() + 1].scales};
    constexpr int32_t kStart = kSumBias / Inputs::kLanesPerSum;
#pragma unroll
    for (int run = 0; run < kBlocks * kFactors; ++run) {  // Of one factor.
      const int block = run / kFactors;
      int32_t sums[4] = {kStart, kStart, kStart, kStart};
      int32_t minimum_sums[4] = {kStart, kStart, kStart, kStart};
      if constexpr (kFactors == 2) {
        Dot<Inputs, 1>(quants_, input, run, sums);
      } else {
#pragma unroll
        for (int g = block * kGroups; g < (block + 1) * kGroups; g += 2) {
          AddTwoGroups<Inputs>(g, input, sums, minimum_sums);
        }
      }
      float minimums[4];
#pragma unroll
      for (int i = 0; i < 4; i += Inputs::kSumStep) {
        float sum = Factor(run, i / 2) * ToFloat<Inputs>(sums[i]);
        if constexpr (Type::kHasMinimums) {
          // In short blocks `Minimum` is 1, so both rows have the same sum.
          minimums[i] = kBlocks > 1 && i >= 2
                            ? minimums[i % 2]
                            : ToFloat<Inputs>(minimum_sums[i]);
          sum = fmaf(kKeepsHalves ? HalfOf(half_scales_[block][i / 2], 1)
                                  : minimum_factors_[block][i / 2],
                     minimums[i], sum);
        }
        shares.of[i] =
            fmaf(scales[i % 2]->of[part_ * kBlocks + block], sum, shares.of[i]);
      }
    }
    return shares;
  }

 private:
  using Type = Decoder<kType>;
  // A block here is a part, if its type has those.
  static constexpr int kGroups = kPartValues<kType> / 16;
  static constexpr int kFactors = Type::kFactors;
  // Q4_1 and Q5_1 have too many factors to hold them as floats.
  static constexpr bool kKeepsHalves = Type::kHasMinimums && kGroups == 2;
  static constexpr int kBlocks = kHeld / kGroups;
  // Conversions are slow, and short blocks need many. Their sums are under
  // 2^22, so starting them at the bits of 1.5 * 2^23 leaves only a subtraction.
  static constexpr int32_t kSumBias = kBlocks > 1 ? 0x4B400000 : 0;

  template <typename Inputs>
  static __device__ float ToFloat(int32_t part) {
    const int32_t sum = WarpSum<Inputs::kLanesPerSum>(part);
    return kSumBias == 0 ? static_cast<float>(sum)
                         : __int_as_float(sum) - 0x1.8p23f;
  }

  // The parts of a block share its factor, and so a register.
  __device__ float Factor(int run, int row) const {
    if (kKeepsHalves) return HalfOf(half_scales_[run / kFactors][row], 0);
    constexpr int kParts = kBlockValues<kType> / kPartValues<kType>;
    const float factor = factors_[run / kFactors / kParts * kParts][row];
    return kFactors == 2 ? factor * HalfOf(half_scales_[run / 2][row], run % 2)
                         : factor;
  }

  __device__ void Decode(PackedBlock<kType> from, int block, int row) {
    // As on the CPU, where such factors would be slow.
    const float factor = Type::Factor(from);
    factors_[block][row] =
        Type::kMayBeSubnormal && factor < FLT_MIN ? 0 : factor;
    if constexpr (kFactors == 2)
      half_scales_[block][row] = Type::HalfScales(from);
    if constexpr (kKeepsHalves)
      half_scales_[block][row] = from.HalfBits(0) | from.HalfBits(1) << 16;
    if constexpr (Type::kHasMinimums) {
      minimum_factors_[block][row] = Type::MinimumFactor(from);
    }
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      const int index = block * kGroups + g;
      quants_[index][row] = Type::Quants(from, g);
      scales_[index][row] = Type::Scale(from, g);
      minimums_[index][row] = kEachByte * Type::Minimum(from, g);
    }
  }

  // Minimums are multiplied like weights, so inputs need no sums of their own.
  template <typename Inputs>
  __device__ void AddTwoGroups(int g, const uint32_t (&input)[kHeld],
                               int32_t (&sums)[4],
                               int32_t (&minimum_sums)[4]) const {
    if constexpr (Type::kHasMinimums) {
      Dot<Inputs, 2>(minimums_, input, g, minimum_sums);
    }
    if constexpr (Type::kScaleGroups == 0) {
      Dot<Inputs, 2>(quants_, input, g, sums);
    } else {
#pragma unroll
      for (int first = g; first < g + 2; first += Type::kScaleGroups) {
        int32_t dots[4] = {};
        Dot<Inputs, Type::kScaleGroups>(quants_, input, first, dots);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[i] += scales_[first][i / 2] * dots[i];
      }
    }
  }

  template <typename Inputs, int kCount>
  static __device__ void Dot(const uint32_t (&weights)[kHeld][2],
                             const uint32_t (&input)[kHeld], int first,
                             int32_t (&sums)[4]) {
    uint32_t a[2 * kCount];
    uint32_t b[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      a[2 * i] = weights[first + i][0];
      a[2 * i + 1] = weights[first + i][1];
      b[i] = input[first + i];
    }
    Inputs::template Dot<kCount>(sums, a, b);
  }

  int part_;
  // By group or block, and by row. What a type does not use takes no register.
  uint32_t quants_[kHeld][2];
  int32_t scales_[kHeld][2];
  uint32_t minimums_[kHeld][2];
  float factors_[kBlocks][2];
  uint32_t half_scales_[kBlocks][2];
  float minimum_factors_[kBlocks][2];
};

// Calls `use(g, row, block, group of the block)` for the lane's weights.
template <WeightType kType, typename Use>
__device__ void ForEachFloatWeight(const PanelChunk& at, const Use& use) {
  constexpr int kValues = kBlockValues<kType>;
  const int first = at.chunk * ChunkCols(kFormOf<kType>);
#pragma unroll
  for (int g = 0; g < 16; ++g) {
    const int block = kValues == 1 ? min(first + 4 * g + Quarter(), at.cols - 1)
                                   : first / kValues;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      use(g, row,
          PackedBlock<kType>(at.panel, block, {RowPair(), row, Quarter()}),
          (first & (kValues - 1)) / 4 + g);
    }
  }
}

// F16, BF16 and E4M3 weights, the last as F16. A register holds a weight twice,
// to meet both terms of its input.
template <WeightType kType>
class HalfChunk {
 public:
  __device__ explicit HalfChunk(const PanelChunk& at) {
    ForEachFloatWeight<kType>(
        at, [&](int g, int row, PackedBlock<kType> from, int group) {
          if constexpr (kType == WeightType::kFP8) {
            const float value = FloatValue(from, group);
            twice_[g][row] = PackHalves(value, value);
          } else {
            twice_[g][row] = __byte_perm(from.HalfBits(0), 0, 0x1010);
          }
          factors_[row] = FloatFactor(from);
        });
  }

  template <typename Inputs>
  __device__ TileSums Multiply(const Inputs& inputs, int first_input) const {
    uint32_t input[16];
    LoadQuarters(inputs[first_input + RowPair()], input);
    TileSums shares = {};
#pragma unroll
    for (int g = 0; g < 16; g += 2) {
      const uint32_t a[4] = {twice_[g][0], twice_[g][1], twice_[g + 1][0],
                             twice_[g + 1][1]};
      if constexpr (kIsBrain) {
        MmaBrainHalf(shares.of, a, {input[g], input[g + 1]});
      } else {
        MmaHalf(shares.of, a, {input[g], input[g + 1]});
      }
    }
    if constexpr (!kIsBrain) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float unit =
            inputs[first_input + 2 * Quarter() + i % 2].scales.of[0];
        shares.of[i] = shares.of[i] * unit * factors_[i / 2];
      }
    }
    return shares;
  }

 private:
  static constexpr bool kIsBrain = kType == WeightType::kBF16;

  uint32_t twice_[16][2];
  float factors_[2];
};

// F32 weights. They and their inputs are cut into two TF32 terms of 11 bits.
class FloatChunk {
 public:
  __device__ explicit FloatChunk(const PanelChunk& at) {
    constexpr WeightType kType = WeightType::kF32;
    ForEachFloatWeight<kType>(
        at, [&](int g, int row, PackedBlock<kType> from, int group) {
          values_[g][row] = FloatValue(from, group);
        });
  }

  template <typename Inputs>
  __device__ TileSums Multiply(const Inputs& inputs, int first_input) const {
    uint32_t input[16];
    LoadQuarters(inputs[first_input + RowPair()], input);
    // Apart, since an MMA drops the bits that lie far below its largest term.
    TileSums large = {};
    TileSums small = {};
#pragma unroll
    for (int g = 0; g < 16; g += 2) {
      uint32_t a[2][4];
      uint32_t b[2][2];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        a[0][i] = HighTerm(values_[g + i / 2][i % 2]);
        a[1][i] = LowTerm(values_[g + i / 2][i % 2]);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        b[0][i] = HighTerm(__uint_as_float(input[g + i]));
        b[1][i] = LowTerm(__uint_as_float(input[g + i]));
      }
      MmaTf32(large.of, a[0], b[0]);
      MmaTf32(small.of, a[0], b[1]);
      MmaTf32(small.of, a[1], b[0]);
    }
    large += small;
    return large;
  }

 private:
  static __device__ uint32_t HighTerm(float value) {
    return __float_as_uint(value) & 0xFFFFE000;
  }
  static __device__ uint32_t LowTerm(float value) {
    return HighTerm(value - __uint_as_float(HighTerm(value)));
  }

  float values_[16][2];
};

template <WeightType kType>
using ChunkOf =
    std::conditional_t<IsInt8(kFormOf<kType>), QuantChunk<kType>,
                       std::conditional_t<kType == WeightType::kF32, FloatChunk,
                                          HalfChunk<kType>>>;

// Puts the chunk's shares in `sums`, or adds them. The lane's sums for tile i
// are sums[i * kWarpLanes].
template <WeightType kType, typename Inputs>
__device__ void MultiplyChunk(const PanelChunk& at, const Inputs& inputs,
                              bool add, TileSums* sums) {
  if constexpr (kFormOf<kType> == InputForm::kShortBlocks &&
                Inputs::kLanesPerSum > 1) {
    // One input uses each weight once, so it may as well save registers.
    TileSums shares = {};
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      shares = QuantChunk<kType, 8>(at, half).Multiply(inputs, 0, shares);
    }
    if (add) shares += *sums;
    *sums = shares;
  } else {
    const ChunkOf<kType> weights(at);
#pragma unroll 1
    for (int tile = 0; tile < inputs.tiles(); ++tile, sums += kWarpLanes) {
      TileSums shares = weights.Multiply(inputs, tile * kTileRows);
      if (add) shares += *sums;
      *sums = shares;
    }
  }
}

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_PRODUCTS_CHUNK_PRODUCT_H_
