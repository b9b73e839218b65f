#ifndef AMOEBA_MODEL_SPEC_QUANT_PARTS_H_
#define AMOEBA_MODEL_SPEC_QUANT_PARTS_H_

// A quantised matrix whose file keeps its codes and its scales apart.

#include <cstdint>

#include "base/weight_type.h"

namespace amoeba {

// One tensor of such a matrix: a run of lines, each of which serves some rows.
struct Plane {
  static constexpr int kAbsent = -1;

  int file = kAbsent;
  int64_t offset = 0;
  int64_t line_bytes = 0;
  int line_rows = 1;
};

// A weight is factor * scale * (code - zero). A missing scale or factor is 1.
struct QuantParts {
  // Of two nibbles in a byte, the low one comes first.
  enum class Codes : uint8_t {
    kFp8,
    kFp4,
    kGgufFp4,  // 4 scales, then 8 bytes for each 16 values, whose halves they
               // pair.
    kInt4,     // Zero is 8, or the nibble of its row in a word for each scale.
    kInt8,
    kUint8,  // Zero is 128.
    kInt32,  // These two are tables of ids, which become floats.
    kInt64,
    // These have one line for all rows, with the inputs as its outer dimension.
    // A word of GPTQ has consecutive inputs, and one of AWQ has 8 rows.
    kGptq4,
    kGptq8,
    kAwq4,
  };
  enum class Scales : uint8_t { kF32, kF16, kBF16, kE4M3, kE8M0 };

  bool by_inputs() const { return codes >= Codes::kGptq4; }
  int scale_bytes() const {
    return scale_type == Scales::kF32 ? 4 : scale_type <= Scales::kBF16 ? 2 : 1;
  }
  // The type that holds rows of `cols` such weights exactly, or else `widened`.
  WeightType JoinedType(int cols) const;

  Codes codes = Codes::kFp8;
  Scales scale_type = Scales::kF32;
  int scale_cols = 1;   // The columns that share a scale and a zero.
  int zero_addend = 0;  // To each stored zero.
  bool factor_divides = false;
  // For a transpose too. Stores fix F16 for FP8 in blocks and MXFP4.
  WeightType widened = WeightType::kF32;
  Plane values;  // Its file and offset are those of the `WeightRef`.
  Plane scales;
  Plane zeros;
  Plane factor;  // A float.
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SPEC_QUANT_PARTS_H_
