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
});

constexpr const BlockFormat& FormatOf(WeightType type) {
  return kBlockFormats[static_cast<int>(type)];
}

}  // namespace amoeba

#endif  // AMOEBA_BASE_WEIGHT_TYPE_H_
