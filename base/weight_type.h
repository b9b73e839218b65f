#ifndef AMOEBA_BASE_WEIGHT_TYPE_H_
#define AMOEBA_BASE_WEIGHT_TYPE_H_

#include <array>
#include <cstdint>
#include <string_view>

namespace amoeba {

// How a row of weights is stored: as a run of equal blocks, each of which holds
// its own scales. Those without a comment are laid out as in GGUF. Stores keep
// these numbers, so new types go last.
enum class WeightType : uint8_t {
  kF32,
  kF16,
  kBF16,
  kQ8_0,
  kQ4_0,
  kQ5_0,
  kQ5_1,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kQ4_1,
  kQ2_K,
  kQ3_K,
  kIQ4_NL,
  kIQ4_XS,
  kMXFP4,
  // A float scale and then 128 E4M3 values. Files keep the scales apart, and
  // the reader brings the two together.
  kFP8,
  // See kernels/codebook_formats.h.
  kIQ1_S,
  kIQ1_M,
  kIQ2_XXS,
  kIQ2_XS,
  kIQ2_S,
  kIQ3_XXS,
  kIQ3_S,
  // The reader makes the rest from the parts that files have. Their nibbles lie
  // as in Q4_0.
  //
  // A float factor, an unsigned E4M3 scale for every 16 values, and E2M1
  // nibbles. Rows that allow it take the longer blocks, to save factors.
  kNVFP4,
  kNVFP4_256,
  // The nibble that stands for zero, in a byte; a float scale; nibbles.
  kINT4,
  kINT4_128,
  kINT4_BF16,  // Q4_0 with a BF16 scale.
  kINT8,       // Q8_0 with a float scale.
};

struct BlockFormat {
  WeightType type;
  std::string_view name;
  int values;  // Weights in a block.
  int bytes;   // Size of a block.
};

// Indexed by `WeightType`.
inline constexpr auto kBlockFormats = std::to_array<BlockFormat>({
    {WeightType::kF32, "F32", 1, 4},
    {WeightType::kF16, "F16", 1, 2},
    {WeightType::kBF16, "BF16", 1, 2},
    {WeightType::kQ8_0, "Q8_0", 32, 34},
    {WeightType::kQ4_0, "Q4_0", 32, 18},
    {WeightType::kQ5_0, "Q5_0", 32, 22},
    {WeightType::kQ5_1, "Q5_1", 32, 24},
    {WeightType::kQ4_K, "Q4_K", 256, 144},
    {WeightType::kQ5_K, "Q5_K", 256, 176},
    {WeightType::kQ6_K, "Q6_K", 256, 210},
    {WeightType::kQ4_1, "Q4_1", 32, 20},
    {WeightType::kQ2_K, "Q2_K", 256, 84},
    {WeightType::kQ3_K, "Q3_K", 256, 110},
    {WeightType::kIQ4_NL, "IQ4_NL", 32, 18},
    {WeightType::kIQ4_XS, "IQ4_XS", 256, 136},
    {WeightType::kMXFP4, "MXFP4", 32, 17},
    {WeightType::kFP8, "F8_E4M3", 128, 132},
    {WeightType::kIQ1_S, "IQ1_S", 256, 50},
    {WeightType::kIQ1_M, "IQ1_M", 256, 56},
    {WeightType::kIQ2_XXS, "IQ2_XXS", 256, 66},
    {WeightType::kIQ2_XS, "IQ2_XS", 256, 74},
    {WeightType::kIQ2_S, "IQ2_S", 256, 82},
    {WeightType::kIQ3_XXS, "IQ3_XXS", 256, 98},
    {WeightType::kIQ3_S, "IQ3_S", 256, 110},
    {WeightType::kNVFP4, "NVFP4", 64, 40},
    {WeightType::kNVFP4_256, "NVFP4_256", 256, 148},
    {WeightType::kINT4, "INT4", 32, 21},
    {WeightType::kINT4_128, "INT4_128", 128, 69},
    {WeightType::kINT4_BF16, "INT4_BF16", 32, 18},
    {WeightType::kINT8, "INT8", 32, 36},
});

constexpr const BlockFormat& FormatOf(WeightType type) {
  return kBlockFormats[static_cast<int>(type)];
}

// The length of the blocks in which inputs are rounded to int8 before they meet
// weights of `type`, or 0 if they stay floats.
constexpr int Int8BlockValues(WeightType type) {
  const int values = FormatOf(type).values;
  if (values == 1 || type == WeightType::kFP8) return 0;
  return type >= WeightType::kNVFP4 ? 32 : values;
}

}  // namespace amoeba

#endif  // AMOEBA_BASE_WEIGHT_TYPE_H_
