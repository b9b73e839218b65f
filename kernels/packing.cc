#include "kernels/packing.h"

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "kernels/block_decode.h"

namespace amoeba {
namespace {

// Packing is bound by memory, so the baseline's 128-bit vectors are enough.
namespace hn = hwy::HWY_NAMESPACE;

// Transposes a square of fields whose side is one vector. Each round of perfect
// shuffles moves one bit of the row index into the lane index.
template <typename Field>
HWY_INLINE void TransposeSquare(const std::byte* from, int64_t from_stride,
                                std::byte* to, int64_t to_stride) {
  constexpr int kSide = 16 / sizeof(Field);
  const hn::Full128<Field> d;
  const hn::Full128<uint8_t> bytes;
  std::array<hn::Vec<decltype(d)>, kSide> rows;
#pragma GCC unroll 8
  for (int i = 0; i < kSide; ++i) {
    const auto* row = reinterpret_cast<const uint8_t*>(from + i * from_stride);
    rows[i] = hn::BitCast(d, hn::LoadU(bytes, row));
  }
#pragma GCC unroll 3
  for (int round = 1; round < kSide; round *= 2) {
    const auto old = rows;
#pragma GCC unroll 4
    for (int i = 0; i < kSide / 2; ++i) {
      rows[2 * i] = hn::InterleaveLower(d, old[i], old[i + kSide / 2]);
      rows[2 * i + 1] = hn::InterleaveUpper(d, old[i], old[i + kSide / 2]);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kSide; ++i) {
    hn::StoreU(hn::BitCast(bytes, rows[i]), bytes,
               reinterpret_cast<uint8_t*>(to + i * to_stride));
  }
}

// The rows of one panel, as the file has them.
struct PanelSource {
  int rows;
  int panel_rows;
  int64_t row_bytes;
};

// Interleaves `count` fields of each row, and returns the end of the output.
template <typename Field>
HWY_INLINE std::byte* Interleave(const PanelSource& source,
                                 const std::byte* from, int count,
                                 std::byte* to) {
  constexpr int64_t kBytes = sizeof(Field);
  constexpr int kSide = 16 / kBytes;
  const int64_t to_stride = source.panel_rows * kBytes;
  int field = 0;
  for (; source.rows == source.panel_rows && field + kSide <= count;
       field += kSide) {
    for (int row = 0; row < source.rows; row += kSide) {
      TransposeSquare<Field>(from + row * source.row_bytes + field * kBytes,
                             source.row_bytes,
                             to + field * to_stride + row * kBytes, to_stride);
    }
  }
  for (; field < count; ++field) {
    for (int row = 0; row < source.rows; ++row) {
      std::memcpy(to + field * to_stride + row * kBytes,
                  from + row * source.row_bytes + field * kBytes, kBytes);
    }
  }
  return to + count * to_stride;
}

void PackPanel(const MatrixShape& shape, const PanelSource& source,
               const std::byte* from, std::byte* to) {
  const BlockFormat& format = FormatOf(shape.type);
  const BlockFields fields = FieldsOf(shape.type);
  if (fields.halves == 0 && fields.bytes == 0) {
    Interleave<uint32_t>(source, from, shape.row_bytes() / 4, to);
  } else if (fields.words == 0) {
    Interleave<uint16_t>(source, from, shape.cols, to);
  } else {
    for (int col = 0; col < shape.cols; col += format.values) {
      to = Interleave<uint32_t>(source, from + fields.words_offset,
                                fields.words, to);
      to = Interleave<uint16_t>(source, from + fields.halves_offset,
                                fields.halves, to);
      if (fields.bytes > 0) {
        for (int row = 0; row < source.rows; ++row) {
          to[row] = from[row * source.row_bytes];
        }
        to += source.panel_rows;
      }
      from += format.bytes;
    }
  }
}

}  // namespace

void PackPanels(const MatrixShape& shape, int panel_rows, const std::byte* from,
                std::byte* to) {
  const int64_t row_bytes = shape.row_bytes();
  for (int row = 0; row < shape.rows; row += panel_rows) {
    const PanelSource source = {std::min(panel_rows, shape.rows - row),
                                panel_rows, row_bytes};
    std::byte* panel = to + row * row_bytes;
    if (source.rows < panel_rows) std::memset(panel, 0, panel_rows * row_bytes);
    PackPanel(shape, source, from + row * row_bytes, panel);
  }
}

void DecodePackedRow(const Matrix& matrix, int panel_rows, int row,
                     std::span<float> out) {
  const WeightType type = matrix.shape.type;
  const BlockFields fields = FieldsOf(type);
  const int lane = row % panel_rows;
  const std::byte* from = matrix.data + (row - lane) * matrix.shape.row_bytes();
  constexpr int kLargestBlock =
      std::ranges::max(kBlockFormats, {}, &BlockFormat::bytes).bytes;
  std::array<std::byte, kLargestBlock> block;
  const auto gather = [&](int count, int offset, int64_t bytes) {
    for (int i = 0; i < count; ++i, from += panel_rows * bytes) {
      std::memcpy(&block[offset + i * bytes], from + lane * bytes, bytes);
    }
  };
  const size_t values = FormatOf(type).values;
  for (size_t col = 0; col < out.size(); col += values) {
    gather(fields.words, fields.words_offset, 4);
    gather(fields.halves, fields.halves_offset, 2);
    gather(fields.bytes, 0, 1);
    DecodeBlocks(type, block.data(), out.subspan(col, values));
  }
}

}  // namespace amoeba
