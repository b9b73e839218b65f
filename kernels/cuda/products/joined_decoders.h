#ifndef AMOEBA_KERNELS_CUDA_PRODUCTS_JOINED_DECODERS_H_
#define AMOEBA_KERNELS_CUDA_PRODUCTS_JOINED_DECODERS_H_

// The `Decoder`s of NVFP4, INT4 and INT8. weight_type.h has their layouts.

#include <cstdint>

#include "kernels/cuda/products/decoders.h"

namespace amoeba::cuda {

template <WeightType kType>
struct Nvfp4Decoder : QuantDecoder<kType> {
  using Block = PackedBlock<kType>;
  static constexpr int kFactors = 2;

  static __device__ uint32_t Quants(Block b, int g) {
    return Fp4Quants(b.OwnWord(1 + kBlockValues<kType> / 64 + 4 * b.part()), g);
  }
  static __device__ float Factor(Block b) {
    return __uint_as_float(b.Word(0)) * 128;
  }
  // E4M3 has the fields of a half, whose exponent is biased by 8 more.
  // `Factor` makes up for that, and for the doubled levels.
  static __device__ uint32_t HalfScales(Block b) {
    const uint32_t codes = __byte_perm(b.Word(1 + b.part() / 2), 0,
                                       b.part() % 2 == 0 ? 0x4140 : 0x4342);
    return (codes & 0x007F007F) << 7;
  }
};

template <>
struct Decoder<WeightType::kNVFP4> : Nvfp4Decoder<WeightType::kNVFP4> {};
template <>
struct Decoder<WeightType::kNVFP4_256> : Nvfp4Decoder<WeightType::kNVFP4_256> {
};

template <WeightType kType>
struct Int4Decoder : QuantDecoder<kType> {
  using Block = PackedBlock<kType>;

  static __device__ uint32_t Quants(Block b, int g) {
    return AddToBytes(Fields<4>(b.OwnWord(1 + 4 * b.part()), g),
                      -static_cast<int>(b.Byte() & 15));
  }
  static __device__ float Factor(Block b) { return __uint_as_float(b.Word(0)); }
};

template <>
struct Decoder<WeightType::kINT4> : Int4Decoder<WeightType::kINT4> {};
template <>
struct Decoder<WeightType::kINT4_128> : Int4Decoder<WeightType::kINT4_128> {};

template <>
struct Decoder<WeightType::kINT4_BF16>
    : NibbleDecoder<WeightType::kINT4_BF16, 4, false> {
  static __device__ float Factor(Block b) {
    return __uint_as_float(b.HalfBits(0) << 16);
  }
};

template <>
struct Decoder<WeightType::kINT8> : QuantDecoder<WeightType::kINT8> {
  static __device__ uint32_t Quants(Block b, int g) {
    return b.OwnWord(1 + 4 * g);
  }
  static __device__ float Factor(Block b) { return __uint_as_float(b.Word(0)); }
};

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_PRODUCTS_JOINED_DECODERS_H_
