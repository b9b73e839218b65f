#ifndef AMOEBA_KERNELS_CUDA_PRODUCTS_CODEBOOK_DECODERS_H_
#define AMOEBA_KERNELS_CUDA_PRODUCTS_CODEBOOK_DECODERS_H_

// The `Decoder`s of the types of codebook_formats.h.

#include <cstdint>

#include "kernels/codebook_formats.h"
#include "kernels/cuda/products/decoders.h"

namespace amoeba::cuda {

// The levels of all entries, four to a word, for weights without a sign bit.
// Those of IQ1 are raised by 9, which makes them all positive.
template <WeightType kType>
struct LevelWords {
  static constexpr Codebook kBook = CodebookOf(kType);
  static constexpr int kEntryWords = kBook.width / 4;
  static constexpr int kRaise = kBook.levels[0] < 0 ? 9 : 0;

  constexpr LevelWords() {
    for (int i = 0; i < kBook.entries * kBook.width; ++i) {
      const int place = i % kBook.width;
      const uint32_t digit = kEntryDigits<kType>[i / kBook.width] >>
                                 (place % 4 * 8 + place / 4 * 4) &
                             7;
      words[i / 4] |= static_cast<uint32_t>(kBook.levels[digit] + kRaise)
                      << i % 4 * 8;
    }
  }

  uint32_t words[kBook.entries * kEntryWords] = {};
};

// The compiler fills it in, and there is no cast.
template <WeightType kType>
// NOLINTNEXTLINE(bugprone-throwing-static-*, google-readability-casting)
static __device__ const LevelWords<kType> kLevelWords = {};

template <WeightType kType>
  requires(HasCodebook(kType))
struct Decoder<kType> : QuantDecoder<kType> {
  using Block = PackedBlock<kType>;
  using Words = LevelWords<kType>;
  static constexpr int kScaleGroups = CodebookOf(kType).scale_values / 16;
  static constexpr float kUnit = CodebookOf(kType).unit;

  static __device__ uint32_t Read(Block b, const BitFields& fields, int i) {
    return fields.bits == 0 ? 0 : fields.Of(b.Word(fields.word), i);
  }
  static __device__ uint32_t Quants(Block b, int g) {
    const GroupFields fields = FieldsOfGroup(kType, g);
    const int entry = b.quarter() / Words::kEntryWords;
    const uint32_t number =
        Read(b, fields.number, entry) | Read(b, fields.high, entry) << 8;
    const uint32_t levels = LoadReadOnly(
        &kLevelWords<kType>.words[number * Words::kEntryWords +
                                  b.quarter() % Words::kEntryWords]);
    uint32_t signs = Read(b, fields.signs, b.quarter() / 2);
    if (fields.signs.bits == 1) {
      return AddToBytes(levels, -Words::kRaise - 2 * static_cast<int>(signs));
    }
    if (fields.signs.bits == 7) signs |= (__popc(signs) & 1) << 7;
    // The product moves bit i to byte i. No level is zero, so nothing carries.
    const uint32_t negated =
        (signs >> b.quarter() % 2 * 4 & 15) * 0x00204081 & kEachByte;
    return (levels ^ negated * 0xFF) + negated;
  }
  static __device__ int Scale(Block b, int g) {
    return static_cast<int>(2 * Read(b, FieldsOfGroup(kType, g).scale, 0) + 1);
  }
  static __device__ float Factor(Block b) {
    if constexpr (kType == WeightType::kIQ1_M) {
      return kUnit * HalfToFloat(ScatteredFactor(b.Word(12), b.Word(13)));
    } else {
      return kUnit * b.Half(0);
    }
  }
};

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_PRODUCTS_CODEBOOK_DECODERS_H_
