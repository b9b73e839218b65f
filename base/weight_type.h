#ifndef AMOEBA_BASE_WEIGHT_TYPE_H_
#define AMOEBA_BASE_WEIGHT_TYPE_H_

#include <array>
#include <cstdint>
#include <string_view>

namespace amoeba {

// How a row of weights is stored: as a run of equal blocks, each of which holds
// its own scales. The quantised layouts are those of GGUF.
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
});

constexpr const BlockFormat& FormatOf(WeightType type) {
  return kBlockFormats[static_cast<int>(type)];
}

// The length of the blocks in which inputs are rounded to int8 before they meet
// weights of `type`, or 0 if they stay floats.
constexpr int Int8BlockValues(WeightType type) {
  const int values = FormatOf(type).values;
  return values == 1 || type == WeightType::kFP8 ? 0 : values;
}

}  // namespace amoeba

#endif  // AMOEBA_BASE_WEIGHT_TYPE_H_
