// Decodes packed weights (see packing.h) on the device.
//
// The functions keep no state and load what they need. Kernels call them in
// unrolled loops, where the compiler merges the loads and the common steps.
#ifndef AMOEBA_KERNELS_CUDA_PRODUCTS_DECODERS_H_
#define AMOEBA_KERNELS_CUDA_PRODUCTS_DECODERS_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/weight_type.h"
#include "kernels/cuda/device_code.h"
#include "kernels/cuda/products/kernels.h"
#include "kernels/packing.h"

namespace amoeba::cuda {

// clang-tidy takes the substituted argument for a cast.
// NOLINTBEGIN(google-readability-casting)
template <WeightType kType>
inline constexpr int kBlockValues = FormatOf(kType).values;
// A block is cut into parts of the length of its inputs' blocks.
template <WeightType kType>
inline constexpr int kPartValues = Int8BlockValues(kType) > 0
                                       ? Int8BlockValues(kType)
                                       : kBlockValues<kType>;
template <WeightType kType>
inline constexpr InputForm kFormOf = FormOf(kType);
// NOLINTEND(google-readability-casting)
inline constexpr size_t kWeightTypes = kBlockFormats.size();

// Row 2 * pair + odd of a panel, and a quarter of each group of its weights.
struct LanePlace {
  int pair;
  int odd;
  int quarter;
};

// A lane's view of one row of one part of a panel. It loads each field
// together with that of the row's even or odd neighbour, so a lane that decodes
// both loads it once, and a warp's load covers consecutive bytes.
template <WeightType kType>
class PackedBlock {
 public:
  // `part` counts from the start of the row.
  __device__ PackedBlock(const std::byte* panel, uint32_t part,
                         const LanePlace& place)
      : panel_(panel),
        block_(part / kParts),
        part_(static_cast<int>(part % kParts)),
        pair_(place.pair),
        odd_(place.odd),
        quarter_(place.quarter) {}

  __device__ int quarter() const { return quarter_; }
  __device__ int part() const { return part_; }

  __device__ uint32_t Word(int i) const {
    return Own(Load<uint2>(4 * i, pair_));
  }
  // Word i + quarter().
  __device__ uint32_t OwnWord(int i) const {
    return Own(Load<uint2>(4 * i, quarter_ * (kPanelRows / 2) + pair_));
  }
  __device__ uint32_t HalfBits(int i) const {
    return Load<uint32_t>(4 * kWords + 2 * i, pair_) >> (16 * odd_) & 0xFFFF;
  }
  __device__ float Half(int i) const {
    return HalfToFloat(static_cast<uint16_t>(HalfBits(i)));
  }
  __device__ uint32_t Byte() const {
    return Load<uint16_t>(4 * kWords, pair_) >> (8 * odd_) & 0xFF;
  }

 private:
  static constexpr uint32_t kPanelBlockBytes =
      kPanelRows * FormatOf(kType).bytes;
  static constexpr int kWords = FieldsOf(kType).words;
  static constexpr int kParts = kBlockValues<kType> / kPartValues<kType>;

  // `offset` counts the bytes of one row. It is added last, so that it becomes
  // part of the instruction.
  template <typename Pair>
  __device__ Pair Load(int64_t offset, uint32_t pair) const {
    const std::byte* block =
        panel_ + (block_ * kPanelBlockBytes + pair * uint32_t{sizeof(Pair)});
    return LoadReadOnly(
        reinterpret_cast<const Pair*>(block + offset * kPanelRows));
  }
  __device__ uint32_t Own(uint2 pair) const {
    return odd_ != 0 ? pair.y : pair.x;
  }

  const std::byte* panel_;
  uint32_t block_;
  int part_;
  int pair_;
  int odd_;
  int quarter_;
};

inline constexpr uint32_t kEachByte = 0x01010101;

// Field `i` of each byte of `word`, for fields of `kBits`.
template <int kBits>
__device__ uint32_t Fields(uint32_t word, int i) {
  return word >> (kBits * i) & kEachByte * ((1 << kBits) - 1);
}

__device__ inline int ByteOf(uint32_t word, int i) {
  return static_cast<int>(__byte_perm(word, 0, 0x4440 + i));
}

// Adds `addend` to each byte. Every sum must fit in an int8.
__device__ inline uint32_t AddToBytes(uint32_t bytes, int addend) {
  return (bytes + kEachByte * (128 + addend)) ^ kEachByte * 128;
}

// Looks up the low or the high nibble of each byte among 16 bytes.
__device__ inline uint32_t LookUp(uint4 table, uint32_t word, int high) {
  const auto four = [table](uint32_t nibbles) {
    return __byte_perm(__byte_perm(table.x, table.y, nibbles & 0x7777),
                       __byte_perm(table.z, table.w, nibbles & 0x7777),
                       0x3210 | (nibbles & 0x8888) >> 1);
  };
  return __byte_perm(four(word), four(word >> 16), high != 0 ? 0x7531 : 0x6420);
}

// A quantised block is a run of groups of 16 weights. `Quants` gives the lane's
// quarter of group g as four int8s, and a weight is
//   Factor * Scale(g) * quant + MinimumFactor * Minimum(g).
// A decoder hides those of these defaults that its type departs from.
template <WeightType kType>
struct QuantDecoder {
  using Block = PackedBlock<kType>;
  // The groups in a row that share a `Scale`, or 0 if it is always 1.
  static constexpr int kScaleGroups = 0;
  static constexpr bool kHasMinimums = false;
  static constexpr bool kMayBeSubnormal = false;  // Its `Factor`.
  // If it is 2, `HalfScales` has a further factor for each of the two groups.
  static constexpr int kFactors = 1;

  static __device__ float Factor(Block b) { return b.Half(0); }
  static __device__ int Scale(Block /*b*/, int /*g*/) { return 1; }
  static __device__ float MinimumFactor(Block b) { return b.Half(1); }
  static __device__ int Minimum(Block /*b*/, int /*g*/) { return 1; }
};

template <WeightType kType>
struct Decoder;

template <>
struct Decoder<WeightType::kQ8_0> : QuantDecoder<WeightType::kQ8_0> {
  static __device__ uint32_t Quants(Block b, int g) { return b.OwnWord(4 * g); }
};

// Q4_0, Q4_1, Q5_0 and Q5_1. Those without minimums centre their quants.
template <WeightType kType, int kBits, bool kMinimums>
struct NibbleDecoder : QuantDecoder<kType> {
  static constexpr bool kHasMinimums = kMinimums;

  static __device__ uint32_t Quants(PackedBlock<kType> b, int g) {
    uint32_t quants = Fields<4>(b.OwnWord(kBits - 4), g);
    if constexpr (kBits == 5) {
      // The product moves bit i to bit 4 of byte i.
      const uint32_t fifths = b.Word(0) >> (16 * g + 4 * b.quarter()) & 15;
      quants |= fifths * 0x02040810 & kEachByte * 16;
    }
    return kMinimums ? quants : AddToBytes(quants, -(1 << (kBits - 1)));
  }
};

template <>
struct Decoder<WeightType::kQ4_0> : NibbleDecoder<WeightType::kQ4_0, 4, false> {
};
template <>
struct Decoder<WeightType::kQ4_1> : NibbleDecoder<WeightType::kQ4_1, 4, true> {
};
template <>
struct Decoder<WeightType::kQ5_0> : NibbleDecoder<WeightType::kQ5_0, 5, false> {
};
template <>
struct Decoder<WeightType::kQ5_1> : NibbleDecoder<WeightType::kQ5_1, 5, true> {
};

// The levels of IQ4_NL and IQ4_XS, from -127 to 113.
__device__ inline uint32_t NonLinearQuants(uint32_t word, int high) {
  return LookUp({0xBFAD9881, 0xF6EADDCF, 0x26190D01, 0x71594535}, word, high);
}

template <>
struct Decoder<WeightType::kIQ4_NL> : QuantDecoder<WeightType::kIQ4_NL> {
  static __device__ uint32_t Quants(Block b, int g) {
    return NonLinearQuants(b.OwnWord(0), g);
  }
};

template <>
struct Decoder<WeightType::kIQ4_XS> : QuantDecoder<WeightType::kIQ4_XS> {
  static constexpr int kScaleGroups = 2;

  static __device__ uint32_t Quants(Block b, int g) {
    return NonLinearQuants(b.OwnWord(1 + g / 2 * 4), g % 2);
  }
  static __device__ int Scale(Block b, int g) {
    const uint32_t low = b.Word(0) >> (g / 2 * 4) & 15;
    const uint32_t high = b.HalfBits(1) >> (g / 2 * 2) & 3;
    return static_cast<int>(low | high << 4) - 32;
  }
};

// Twice the E2M1 values.
__device__ inline uint32_t Fp4Quants(uint32_t word, int high) {
  return LookUp({0x03020100, 0x0C080604, 0xFDFEFF00, 0xF4F8FAFC}, word, high);
}

// The factor is half of 2^(byte - 127).
template <>
struct Decoder<WeightType::kMXFP4> : QuantDecoder<WeightType::kMXFP4> {
  static constexpr bool kMayBeSubnormal = true;

  static __device__ uint32_t Quants(Block b, int g) {
    return Fp4Quants(b.OwnWord(0), g);
  }
  static __device__ float Factor(Block b) {
    const uint32_t exponent = b.Byte();
    return __uint_as_float(exponent < 2 ? 1U << (21 + exponent)
                                        : (exponent - 1) << 23);
  }
};

// The K types spread 256 small fields over runs of 8 words: each 32 weights
// take one field of every byte of a run.
template <int kBits, typename Block>
__device__ uint32_t Striped(Block b, int first_word, int g) {
  constexpr int kPerByte = 8 / kBits;
  const int run = g / 2 / kPerByte;
  return Fields<kBits>(b.OwnWord(first_word + 8 * run + g % 2 * 4),
                       g / 2 % kPerByte);
}

// Q2_K and Q3_K have so few bits that a quant times its scale fits in an int8.
template <>
struct Decoder<WeightType::kQ2_K> : QuantDecoder<WeightType::kQ2_K> {
  static constexpr bool kHasMinimums = true;

  static __device__ uint32_t Quants(Block b, int g) {
    return Striped<2>(b, 4, g) * ByteOf(Fields<4>(b.Word(g / 4), 0), g % 4);
  }
  static __device__ float MinimumFactor(Block b) { return -b.Half(1); }
  static __device__ int Minimum(Block b, int g) {
    return ByteOf(Fields<4>(b.Word(g / 4), 1), g % 4);
  }
};

// Negated, since -32 * -4 would not fit.
template <>
struct Decoder<WeightType::kQ3_K> : QuantDecoder<WeightType::kQ3_K> {
  static __device__ uint32_t Quants(Block b, int g) {
    const uint32_t scales = Fields<4>(b.Word(24 + g / 4 % 2), g / 8) |
                            Fields<2>(b.Word(26), g / 4) << 4;
    const int scale = ByteOf(scales, g % 4) - 32;
    const uint32_t quants = Striped<2>(b, 8, g) | Striped<1>(b, 0, g) << 2;
    // The borrows between bytes cancel, because each result fits.
    return AddToBytes(quants * -scale, 4 * scale);
  }
  static __device__ float Factor(Block b) { return -b.Half(0); }
};

// Q4_K and Q5_K.
template <WeightType kType>
struct SixBitScaleDecoder : QuantDecoder<kType> {
  using Block = PackedBlock<kType>;
  static constexpr int kScaleGroups = 2;
  static constexpr bool kHasMinimums = true;

  static __device__ uint32_t Quants(Block b, int g) {
    if constexpr (kType == WeightType::kQ4_K) {
      return Striped<4>(b, 3, g);
    } else {
      return Striped<4>(b, 11, g) | Striped<1>(b, 3, g) << 4;
    }
  }
  static __device__ int Scale(Block b, int g) { return SixBits(b, 0, g / 2); }
  static __device__ float MinimumFactor(Block b) { return -b.Half(1); }
  static __device__ int Minimum(Block b, int g) { return SixBits(b, 1, g / 2); }

  static __device__ int SixBits(Block b, int list, int i) {
    const uint32_t own = b.Word(list);
    const uint32_t later = Fields<4>(b.Word(2), list) | Fields<2>(own, 3) << 4;
    return ByteOf(i < 4 ? Fields<6>(own, 0) : later, i % 4);
  }
};

template <>
struct Decoder<WeightType::kQ4_K> : SixBitScaleDecoder<WeightType::kQ4_K> {};
template <>
struct Decoder<WeightType::kQ5_K> : SixBitScaleDecoder<WeightType::kQ5_K> {};

template <>
struct Decoder<WeightType::kQ6_K> : QuantDecoder<WeightType::kQ6_K> {
  static constexpr int kScaleGroups = 1;

  static __device__ uint32_t Quants(Block b, int g) {
    const uint32_t low =
        Fields<4>(b.OwnWord(g / 8 * 16 + g % 4 * 4), g / 4 % 2);
    return AddToBytes(low | Striped<2>(b, 32, g) << 4, -32);
  }
  static __device__ int Scale(Block b, int g) {
    return static_cast<int8_t>(ByteOf(b.Word(48 + g / 4), g % 4));
  }
};

// Half g of a word.
__device__ inline float HalfOf(uint32_t halves, int g) {
  return HalfToFloat(static_cast<uint16_t>(halves >> 16 * g));
}

// For the types that meet float inputs, a weight is `FloatFactor` times
// `FloatValue`. That is the lane's quarter of group g of the block, where a
// group is 4 weights.
template <WeightType kType>
__device__ float FloatValue(PackedBlock<kType> b, int g) {
  if constexpr (kType == WeightType::kF32) {
    return __uint_as_float(b.Word(0));
  } else if constexpr (kType == WeightType::kF16) {
    return b.Half(0);
  } else if constexpr (kType == WeightType::kBF16) {
    return __uint_as_float(b.HalfBits(0) << 16);
  } else {
    // The shift back spreads the sign over the four exponent bits that E4M3
    // lacks. The product corrects the bias, of subnormals too.
    const auto top =
        static_cast<int32_t>(b.Word(1 + g) << (24 - 8 * b.quarter()));
    const float value = __uint_as_float((top >> 4) & 0x87F00000) * 0x1p120f;
    return fabsf(value) > 448 ? NAN : value;  // The largest code is NaN.
  }
}

template <WeightType kType>
__device__ float FloatFactor(PackedBlock<kType> b) {
  return kType == WeightType::kFP8 ? __uint_as_float(b.Word(0)) : 1;
}

// Calls `use` with `type` as a `std::integral_constant`, if it takes inputs of
// `kForm`.
template <InputForm kForm, size_t kIndex = 0, typename Use>
__device__ __forceinline__ void WithType(WeightType type, const Use& use) {
  if constexpr (kIndex < kWeightTypes) {
    constexpr auto kType = static_cast<WeightType>(kIndex);
    if constexpr (kFormOf<kType> == kForm) {
      if (type == kType)
        return use(std::integral_constant<WeightType, kType>());
    }
    WithType<kForm, kIndex + 1>(type, use);
  }
}

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_PRODUCTS_DECODERS_H_
