#include "kernels/block_fit.h"

#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/fit_lanes.h"

namespace amoeba {
namespace fit {
namespace {

// A code q stands for step * q - offset.
struct Line {
  float step = 0;
  float offset = 0;
  float inverse = Reciprocal(step);
};

// Values that share a line, with codes from `kLow` to `kHigh`. If those have a
// sign, there is no offset.
template <int kSize, int kLow, int kHigh>
class Group {
 public:
  Group(const float* values, const float* weights)
      : values_(values), weights_(weights) {}

  Lanes Codes(Line line, int at) const {
    return Nearest((Load(values_ + at) + line.offset) * line.inverse, kLow,
                   kHigh);
  }

  float Error(Line line) const {
    Lanes sum = {};
    for (int i = 0; i < kSize; i += 4) {
      const Lanes error =
          Codes(line, i) * line.step - line.offset - Load(values_ + i);
      sum += Load(weights_ + i) * error * error;
    }
    return Sum(sum);
  }

  // Tries lines that span a little more or less than the values do.
  Line Search() const {
    const auto [least, most] = std::minmax_element(values_, values_ + kSize);
    const float low = std::min(*least, 0.0f);
    const float extreme = *most > -*least ? *most : *least;
    // Few levels are best spent on the bulk of the values.
    constexpr float kStride = kHigh < 4 ? 0.15f : 0.25f;
    Trial best;
    for (int i = -4; i <= 7; ++i) {
      const float extra = kStride * static_cast<float>(i);
      const float step = kLow == 0 ? (*most - low) / (kHigh + extra)
                                   : extreme / (kLow - extra);
      const Trial trial =
          Refit({step, kLow == 0 ? -low - step * extra / 2 : 0});
      if (trial.error < best.error) best = trial;
    }
    return Refit(best.line).line;
  }

 private:
  struct Trial {
    Line line;
    double error = INFINITY;  // Less the part that all lines share.
  };

  // The best line for the codes that `line` gives.
  Trial Refit(Line line) const {
    std::array<Lanes, 5> sums = {};
    for (int i = 0; i < kSize; i += 4) {
      const Lanes w = Load(weights_ + i);
      const Lanes x = Load(values_ + i);
      const Lanes q = Codes(line, i);
      sums[0] += w;
      sums[1] += w * q;
      sums[2] += w * x;
      sums[3] += w * q * q;
      sums[4] += w * q * x;
    }
    const double w = Sum(sums[0]);
    const double q = Sum(sums[1]);
    const double x = Sum(sums[2]);
    const double qq = Sum(sums[3]);
    const double qx = Sum(sums[4]);
    const auto judge = [&](double step, double offset) {
      return Trial{{static_cast<float>(step), static_cast<float>(offset)},
                   step * (step * qq - 2 * qx) +
                       offset * (offset * w + 2 * (x - step * q))};
    };
    if (const double spread = w * qq - q * q;
        kLow == 0 && spread > 1e-5 * w * qq) {
      const double step = (w * qx - q * x) / spread;
      const double offset = (step * q - x) / w;
      if (step > 0 && offset >= 0) return judge(step, offset);
    }
    if (qq > 0 && (kLow < 0 || qx > 0)) return judge(qx / qq, 0);
    return judge(0, kLow < 0 ? 0 : std::max(-x / w, 0.0));
  }

  const float* values_;
  const float* weights_;
};

// A block whose steps and offsets are whole multiples of two factors.
struct Fitted {
  std::array<int, 16> scales = {};
  std::array<int, 16> minimums = {};
  std::array<uint8_t, kBlock> codes = {};  // From the lowest.
};

// Writes the factors too. Scales are from `kLeast` to `kMost`.
template <int kSize, int kLow, int kHigh, int kLeast, int kMost>
Fitted FitGroups(const float* values, const float* weights, uint8_t* factors) {
  const auto group = [&](int64_t g) {
    return Group<kSize, kLow, kHigh>(values + g * kSize, weights + g * kSize);
  };
  std::array<Line, kBlock / kSize> lines;
  Line largest;
  for (int g = 0; g < std::ssize(lines); ++g) {
    lines[g] = group(g).Search();
    if (std::abs(lines[g].step) > std::abs(largest.step)) {
      largest.step = lines[g].step;
    }
    largest.offset = std::max(largest.offset, lines[g].offset);
  }
  const Line unit = {
      PutHalf(largest.step / (kLeast < 0 ? kLeast : kMost), factors),
      kLow == 0 ? PutHalf(largest.offset / kMost, factors + 2) : 0};
  const auto line_of = [&](int scale, int minimum) {
    return Line{unit.step * static_cast<float>(scale),
                unit.offset * static_cast<float>(minimum)};
  };
  const auto multiple = [](float value, float of) {
    return static_cast<int>(
        Nearest(Lanes{value * Reciprocal(of)}, kLeast, kMost)[0]);
  };
  Fitted fitted;
  for (int g = 0; g < std::ssize(lines); ++g) {
    const int scale = multiple(lines[g].step, unit.step);
    const int minimum = multiple(lines[g].offset, unit.offset);
    float least_error = INFINITY;
    for (int s = std::max(scale - 1, kLeast); s <= std::min(scale + 1, kMost);
         ++s) {
      for (int m = std::max(minimum - 1, 0);
           m <= std::min(minimum + 1, kLow == 0 ? kMost : 0); ++m) {
        const float error = group(g).Error(line_of(s, m));
        if (error >= least_error) continue;
        least_error = error;
        fitted.scales[g] = s;
        fitted.minimums[g] = m;
      }
    }
    for (int i = 0; i < kSize; i += 4) {
      const Lanes codes =
          group(g).Codes(line_of(fitted.scales[g], fitted.minimums[g]), i) -
          float{kLow};
      for (int lane = 0; lane < 4; ++lane) {
        fitted.codes[g * kSize + i + lane] = static_cast<uint8_t>(codes[lane]);
      }
    }
  }
  return fitted;
}

// block_decode.cc describes the layouts.

void PutBitPair(int pair, int i, uint8_t* bytes) {
  bytes[i / 128 * 32 + i % 32] |= pair << (i % 128 / 32 * 2);
}

void FitQ2(const float* values, const float* weights, uint8_t* block) {
  const auto [scales, minimums, codes] =
      FitGroups<16, 0, 3, 0, 15>(values, weights, block + 80);
  for (int g = 0; g < 16; ++g) block[g] = scales[g] | minimums[g] << 4;
  for (int i = 0; i < kBlock; ++i) PutBitPair(codes[i], i, block + 16);
}

template <int kBits>
void FitQ4OrQ5(const float* values, const float* weights, uint8_t* block) {
  const auto [scales, minimums, codes] =
      FitGroups<32, 0, (1 << kBits) - 1, 0, 63>(values, weights, block);
  for (int g = 0; g < 4; ++g) {
    block[4 + g] = scales[g] | scales[g + 4] >> 4 << 6;
    block[8 + g] = minimums[g] | minimums[g + 4] >> 4 << 6;
    block[12 + g] = (scales[g + 4] & 15) | (minimums[g + 4] & 15) << 4;
  }
  uint8_t* nibbles = block + (kBits == 5 ? 48 : 16);
  for (int i = 0; i < kBlock; ++i) {
    nibbles[i / 64 * 32 + i % 32] |= (codes[i] & 15) << (i / 32 % 2 * 4);
    if (kBits == 5) block[16 + i % 32] |= codes[i] >> 4 << (i / 32);
  }
}

void FitQ6(const float* values, const float* weights, uint8_t* block) {
  const auto [scales, minimums, codes] =
      FitGroups<16, -32, 31, -128, 127>(values, weights, block + 208);
  for (int g = 0; g < 16; ++g) block[192 + g] = static_cast<uint8_t>(scales[g]);
  for (int i = 0; i < kBlock; ++i) {
    block[i / 128 * 64 + i % 64] |= (codes[i] & 15) << (i / 64 % 2 * 4);
    PutBitPair(codes[i] >> 4, i, block + 128);
  }
}

auto FitterOf(WeightType type) {
  switch (type) {
    case WeightType::kQ2_K:
      return &FitQ2;
    case WeightType::kIQ3_XXS:
      return &FitIq3;
    case WeightType::kQ4_K:
      return &FitQ4OrQ5<4>;
    case WeightType::kQ5_K:
      return &FitQ4OrQ5<5>;
    default:
      CHECK(type == WeightType::kQ6_K);
      return &FitQ6;
  }
}

}  // namespace
}  // namespace fit

bool FitBlocks(WeightType type, std::span<const float> values,
               std::span<const float> importance, std::byte* blocks) {
  if (!std::ranges::all_of(
          values, [](float x) { return std::abs(x) <= 4 * kMaxHalf; })) {
    return false;
  }
  const auto fit_block = fit::FitterOf(type);
  for (size_t at = 0; at < values.size(); at += fit::kBlock) {
    std::fill_n(blocks, FormatOf(type).bytes, std::byte{0});
    fit_block(&values[at], &importance[at], reinterpret_cast<uint8_t*>(blocks));
    blocks += FormatOf(type).bytes;
  }
  return true;
}

}  // namespace amoeba
