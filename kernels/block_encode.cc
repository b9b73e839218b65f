#include "kernels/block_encode.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "base/half.h"

namespace amoeba {
namespace {

constexpr int kValues = 32;

// Writes a block's scale, and returns what takes its values to their codes.
float PutScale(float scale, std::byte* block) {
  const uint16_t half = FloatToHalf(scale);
  std::memcpy(block, &half, sizeof half);
  return std::isnormal(scale) ? 1 / scale : 0;
}

void EncodeQ8(const float* values, float extreme, std::byte* block) {
  const float factor = PutScale(std::abs(extreme) / 127, block);
  for (int i = 0; i < kValues; ++i) {
    // Halves go away from zero, as by std::round, but with no call.
    const int twice = static_cast<int>(values[i] * factor * 2);
    block[2 + i] = static_cast<std::byte>(twice - twice / 2);
  }
}

// The codes reach from -8 to 7, so the extreme value is made -8.
void EncodeQ4(const float* values, float extreme, std::byte* block) {
  const float factor = PutScale(extreme / -8, block);
  const auto code = [&](int i) {
    return std::min(static_cast<int>(values[i] * factor + 8.5f), 15);
  };
  for (int i = 0; i < kValues / 2; ++i) {
    block[2 + i] = static_cast<std::byte>(code(i) | code(i + kValues / 2) << 4);
  }
}

}  // namespace

bool EncodeBlocks(WeightType type, std::span<const float> values,
                  std::byte* blocks) {
  CHECK(type == WeightType::kQ8_0 || type == WeightType::kQ4_0);
  const bool wide = type == WeightType::kQ8_0;
  const float limit = kMaxHalf * (wide ? 127 : 8);
  for (; !values.empty(); values = values.subspan(kValues)) {
    float extreme = 0;
    for (const float value : values.first(kValues)) {
      if (!(std::abs(value) <= limit)) return false;
      if (std::abs(value) > std::abs(extreme)) extreme = value;
    }
    (wide ? EncodeQ8 : EncodeQ4)(values.data(), extreme, blocks);
    blocks += FormatOf(type).bytes;
  }
  return true;
}

}  // namespace amoeba
