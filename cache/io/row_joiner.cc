#include "cache/io/row_joiner.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/half.h"
#include "kernels/block_decode.h"

namespace amoeba {
namespace {

using Codes = QuantParts::Codes;
using Scales = QuantParts::Scales;

template <typename T>
T Read(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

uint8_t Nibble(const uint8_t* bytes, int64_t i) {
  return bytes[i / 2] >> (i % 2 * 4) & 15;
}

// Where among the nibbles of its word AWQ keeps a row.
int AwqPlace(int row) { return row / 8 * 8 + row % 8 / 2 + row % 2 * 4; }

// A file pairs neighbouring nibbles, and a block pairs those 16 values apart.
void PairNibbles(const uint8_t* from, int values, uint8_t* to) {
  for (; values > 0; values -= 32, from += 16, to += 16) {
    const auto in = Read<std::array<uint8_t, 16>>(from);
    std::array<uint16_t, 8> out;
    for (int i = 0; i < 8; ++i) {
      const uint16_t low = in[i];
      const uint16_t high = in[i + 8];
      out[i] = ((low | low << 4) & 0x0F0F) | ((high << 4 | high << 8) & 0xF0F0);
    }
    std::memcpy(to, out.data(), sizeof out);
  }
}

// The 16 nibbles of a group of GGUF's NVFP4, in the order of their columns.
uint64_t InColumnOrder(uint64_t pairs) {
  const auto squeeze = [](uint64_t bytes) {
    bytes &= 0x0F0F0F0F0F0F0F0F;
    bytes = (bytes | bytes >> 4) & 0x00FF00FF00FF00FF;
    bytes = (bytes | bytes >> 8) & 0x0000FFFF0000FFFF;
    return (bytes | bytes >> 16) & 0xFFFFFFFF;
  };
  return squeeze(pairs) | squeeze(pairs >> 4) << 32;
}

// The kernels read such a code as a number, so its block's scale has to tell.
bool HasFp8Nan(const uint8_t* codes, int count) {
  uint8_t largest = 0;  // Without an early exit, the loop is vectorized.
  for (int i = 0; i < count; ++i) {
    largest = std::max(largest, static_cast<uint8_t>(codes[i] & 0x7F));
  }
  return largest == 0x7F;
}

}  // namespace

void RowJoiner::Start(const Row& row) {
  const auto line = [&](int plane) {
    return reinterpret_cast<const uint8_t*>(row.lines[plane]);
  };
  row_ = row.index;
  codes_ = line(0);
  scales_ = line(1);
  zeros_ = line(2);
  factor_ = line(3) != nullptr ? Read<float>(line(3)) : 1;
  if (parts_.factor_divides) factor_ = 1 / factor_;
  if (parts_.by_inputs() || parts_.codes == Codes::kGgufFp4) {
    gathered_.resize(RoundUp(shape_.cols, 8));
    GatherCodes(codes_);
    codes_ = gathered_.data();
  }
}

void RowJoiner::GatherCodes(const uint8_t* values) {
  const int64_t cols = shape_.cols;
  const int64_t rows = shape_.rows;
  uint8_t* const to = gathered_.data();
  if (parts_.codes == Codes::kAwq4) {
    for (int64_t col = 0, at = AwqPlace(row_); col < cols;
         col += 2, at += 2 * rows) {
      to[col / 2] = Nibble(values, at) | Nibble(values, at + rows) << 4;
    }
  } else if (parts_.codes == Codes::kGgufFp4) {
    uint8_t* scales = to + cols / 2;
    for (int64_t group = 0; group < cols / 16; ++group) {
      const uint8_t* block = values + group / 4 * 36;
      const uint64_t nibbles =
          InColumnOrder(Read<uint64_t>(block + 4 + group % 4 * 8));
      std::memcpy(to + 8 * group, &nibbles, sizeof nibbles);
      // As in llama.cpp, it has no sign, and zero in place of NaN.
      const uint8_t scale = block[group % 4] & 0x7F;
      scales[group] = scale == 0x7F ? 0 : scale;
    }
    scales_ = scales;
  } else {
    const int64_t words = cols / (parts_.codes == Codes::kGptq4 ? 8 : 4);
    for (int64_t word = 0; word < words; ++word) {
      std::memcpy(to + 4 * word, values + 4 * (word * rows + row_), 4);
    }
  }
}

const uint8_t* RowJoiner::StoredScale(int col) const {
  const int64_t group = col / parts_.scale_cols;
  return scales_ +
         parts_.scale_bytes() *
             (parts_.by_inputs() ? group * shape_.rows + row_ : group);
}

float RowJoiner::Scale(int col) const {
  if (scales_ == nullptr) return 1;
  const uint8_t* scale = StoredScale(col);
  switch (parts_.scale_type) {
    case Scales::kF32:
      return Read<float>(scale);
    case Scales::kF16:
      return HalfToFloat(Read<uint16_t>(scale));
    case Scales::kBF16:
      return BrainToFloat(Read<uint16_t>(scale));
    case Scales::kE4M3:
      return Fp8ToFloat(*scale);
    default:
      return *scale == 0xFF ? NAN : std::ldexp(1.0f, *scale - 127);
  }
}

uint8_t RowJoiner::Zero(int col) const {
  if (zeros_ == nullptr) return 8;
  const int64_t group = col / parts_.scale_cols;
  const int64_t at =
      !parts_.by_inputs()
          ? 8 * group + row_ % 8
          : group * shape_.rows +
                (parts_.codes == Codes::kAwq4 ? AwqPlace(row_) : row_);
  return (Nibble(zeros_, at) + parts_.zero_addend) & 15;
}

void RowJoiner::JoinNvfp4(int col, int values, uint8_t* block) const {
  const int groups = values / 16;
  const uint8_t* scales = scales_ + col / 16;
  uint8_t* nibbles = block + 4 + groups;
  const float factor = HasFp8Nan(scales, groups) ? NAN : factor_;
  std::memcpy(block, &factor, sizeof factor);
  PairNibbles(codes_ + col / 2, values, nibbles);
  for (int group = 0; group < groups; ++group) {
    block[4 + group] = scales[group] & 0x7F;
    // A block's scales have no sign, so its values take it.
    for (int i = 0; scales[group] > 0x7F && i < 16; ++i) {
      nibbles[group / 2 * 16 + i] ^= 8 << group % 2 * 4;
    }
  }
}

void RowJoiner::Join(const Row& row, std::byte* out) {
  using enum WeightType;
  Start(row);
  const auto [type, name, values, bytes] = FormatOf(shape_.type);
  auto* block = reinterpret_cast<uint8_t*>(out);
  for (int col = 0; col < shape_.cols; col += values, block += bytes) {
    const auto put_scale = [](float scale, uint8_t* to) {
      std::memcpy(to, &scale, sizeof scale);
    };
    if (type == kNVFP4 || type == kNVFP4_256) {
      JoinNvfp4(col, values, block);
      continue;
    }
    const bool wide = type == kFP8 || type == kQ8_0 || type == kINT8;
    uint8_t* const codes = block + bytes - (wide ? values : values / 2);
    if (type == kFP8) {
      put_scale(
          HasFp8Nan(codes_ + col, FormatOf(kFP8).values) ? NAN : Scale(col),
          block);
    } else if (type == kINT8) {
      put_scale(Scale(col), block);
    } else if (type == kINT4 || type == kINT4_128) {
      block[0] = Zero(col);
      put_scale(Scale(col), block + 1);
    } else {
      std::memcpy(block, StoredScale(col), codes - block);
    }
    if (!wide) {
      PairNibbles(codes_ + col / 2, values, codes);
      continue;
    }
    std::memcpy(codes, codes_ + col, values);
    if (parts_.codes == Codes::kUint8 || parts_.codes == Codes::kGptq8) {
      for (int i = 0; i < FormatOf(kINT8).values; ++i) codes[i] ^= 0x80;
    }
  }
}

void RowJoiner::Decode(const Row& row, std::span<float> out) {
  Start(row);
  float scale = 0;
  int zero = 0;
  const auto level = [&](int col) -> float {
    switch (parts_.codes) {
      case Codes::kFp8:
        return Fp8ToFloat(codes_[col]);
      case Codes::kFp4:
      case Codes::kGgufFp4:
        return 0.5f * static_cast<float>(kMxfp4Levels[Nibble(codes_, col)]);
      case Codes::kInt8:
        return Read<int8_t>(codes_ + col);
      case Codes::kInt32:
        return static_cast<float>(Read<int32_t>(codes_ + int64_t{4} * col));
      case Codes::kInt64:
        return static_cast<float>(Read<int64_t>(codes_ + int64_t{8} * col));
      case Codes::kUint8:
      case Codes::kGptq8:
        return static_cast<float>(codes_[col] - 128);
      default:
        return static_cast<float>(Nibble(codes_, col) - zero);
    }
  };
  for (int col = 0; col < shape_.cols; ++col) {
    if (col % parts_.scale_cols == 0) {
      scale = factor_ * Scale(col);
      zero = Zero(col);
    }
    out[col] = scale * level(col);
  }
}

}  // namespace amoeba
