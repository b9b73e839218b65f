#include "kernels/random_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/half.h"

namespace amoeba {
namespace {

template <typename T>
void Put(T value, std::byte* to) {
  std::memcpy(to, &value, sizeof value);
}

void FillBlock(WeightType type, float value, std::byte* block) {
  // `spread` is about that of what the factor multiplies.
  const auto factor = [&](int offset, float spread) {
    Put(FloatToHalf(value / spread), block + offset);
  };
  switch (type) {
    case WeightType::kF32:
      Put(value, block);
      break;
    case WeightType::kF16:
      factor(0, 1);
      break;
    case WeightType::kBF16:
      Put(static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16), block);
      break;
    case WeightType::kQ8_0:
      factor(0, 74);
      break;
    case WeightType::kQ4_0:
      factor(0, 4.6f);
      break;
    case WeightType::kQ5_0:
      factor(0, 9.2f);
      break;
    case WeightType::kQ5_1:
      factor(0, 9.2f);
      factor(2, -0.6f);
      break;
    case WeightType::kQ4_K:
      factor(0, 260);
      factor(2, 35);
      break;
    case WeightType::kQ5_K:
      factor(0, 530);
      factor(2, 34);
      break;
    case WeightType::kQ6_K:
      factor(208, 1370);
      break;
    case WeightType::kQ4_1:
      factor(0, 4.6f);
      factor(2, -0.6f);
      break;
    case WeightType::kQ2_K:
      factor(80, 14);
      factor(82, 9);
      break;
    case WeightType::kQ3_K:
      factor(108, 43);
      break;
    case WeightType::kIQ4_NL:
      factor(0, 67);
      break;
    case WeightType::kIQ4_XS:
      factor(0, 1240);
      break;
    case WeightType::kMXFP4:
      *block = static_cast<std::byte>(std::max(std::ilogb(value), -100) + 126);
      break;
    case WeightType::kFP8:
      Put(value / 100, block);
      // No checkpoint holds the two codes that are not numbers.
      std::replace(block + 4, block + 132, std::byte{0x7F}, std::byte{0x7E});
      std::replace(block + 4, block + 132, std::byte{0xFF}, std::byte{0xFE});
      break;
    case WeightType::kIQ1_S:
      factor(0, 7);
      break;
    case WeightType::kIQ1_M:
      for (int i = 0; i < 4; ++i) {
        std::byte& top = block[49 + 2 * i];
        top = (top & std::byte{15}) |
              static_cast<std::byte>(FloatToHalf(value / 7) >> 4 * i << 4);
      }
      break;
    case WeightType::kIQ2_XXS:
    case WeightType::kIQ2_XS:
    case WeightType::kIQ2_S:
      factor(0, 55);
      break;
    case WeightType::kIQ3_XXS:
    case WeightType::kIQ3_S:
      factor(0, 150);
      break;
    case WeightType::kNVFP4:
    case WeightType::kNVFP4_256:
      Put(value / 300, block);
      break;
    case WeightType::kINT4:
    case WeightType::kINT4_128:
      Put(value / 6.5f, block + 1);
      break;
    case WeightType::kINT4_BF16:
      Put(static_cast<uint16_t>(std::bit_cast<uint32_t>(value / 4.6f) >> 16),
          block);
      break;
    case WeightType::kINT8:
      Put(value / 74, block);
      break;
  }
}

}  // namespace

std::vector<std::byte> RandomWeights(const MatrixShape& shape, float deviation,
                                     std::mt19937& random) {
  std::vector<std::byte> bytes(shape.file_bytes());
  std::ranges::generate(bytes,
                        [&] { return static_cast<std::byte>(random()); });
  std::normal_distribution<float> normal(0, deviation);
  for (size_t i = 0; i < bytes.size(); i += FormatOf(shape.type).bytes) {
    FillBlock(shape.type, normal(random), &bytes[i]);
  }
  return bytes;
}

}  // namespace amoeba
