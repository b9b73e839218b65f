#include "kernels/packing.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "kernels/block_decode.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/packing.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace amoeba::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Transposes squares of fields whose side is 16 bytes, one in each half of a
// vector. Each round of perfect shuffles moves one bit of the row index into
// the lane index.
template <typename D>
HWY_INLINE void TransposeSquares(D d, const std::byte* from,
                                 int64_t from_stride, std::byte* to,
                                 int64_t to_stride) {
  constexpr int kSide = 16 / sizeof(hn::TFromD<D>);
  const hn::Repartition<uint8_t, D> bytes;
  const auto load = [&](int row) HWY_ATTR {
    return hn::LoadU(hn::Full128<uint8_t>(), reinterpret_cast<const uint8_t*>(
                                                 from + row * from_stride));
  };
  std::array<hn::Vec<D>, kSide> rows;
#pragma GCC unroll 8
  for (int i = 0; i < kSide; ++i) {
    if constexpr (hn::MaxLanes(D()) == kSide) {
      rows[i] = hn::BitCast(d, load(i));
    } else {
      rows[i] = hn::BitCast(d, hn::Combine(bytes, load(i + kSide), load(i)));
    }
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

// While `bytes` of each row are packed from `offset` on, fetches as large a
// part of the next panel. The hardware cannot follow so many short rows by
// itself.
template <int kPanelRows>
HWY_INLINE void FetchNextPanel(const std::byte* panel, int64_t row_bytes,
                               int64_t offset, int bytes) {
  constexpr int kRuns = 4;
  constexpr int kRunRows = kPanelRows / kRuns;
  const std::byte* next = panel + kPanelRows * row_bytes + kRunRows * offset;
  for (int line = 0; line < kRunRows * bytes; line += 64) {
#pragma GCC unroll 4
    for (int run = 0; run < kRuns; ++run) {
      __builtin_prefetch(next + run * kRunRows * row_bytes + line, 0, 2);
    }
  }
}

// The rows of one panel, as the file has them.
struct PanelSource {
  int rows;
  int64_t row_bytes;
};

// Interleaves `count` fields of each row, and returns the end of the output.
template <int kPanelRows, typename Field>
HWY_INLINE std::byte* Interleave(PanelSource source, const std::byte* from,
                                 int count, std::byte* to) {
  constexpr int64_t kBytes = sizeof(Field);
  constexpr int kSide = 16 / kBytes;
  constexpr int64_t kStride = kPanelRows * kBytes;
  const auto copy_fields = [&](int rows) {
    for (int field = 0; field < count; ++field) {
#pragma GCC unroll 16
      for (int row = 0; row < rows; ++row) {
        std::memcpy(to + field * kStride + row * kBytes,
                    from + row * source.row_bytes + field * kBytes, kBytes);
      }
    }
  };
  if (source.rows < kPanelRows) {
    copy_fields(source.rows);
  } else if (count < kSide || kBytes == 1) {
    copy_fields(kPanelRows);
  } else if constexpr (kBytes > 1) {
    constexpr hn::CappedTag<Field, std::min(kPanelRows, 2 * kSide)> kSquares;
    for (int next = 0; next < count; next += kSide) {
      // The last square may overlap the one before it.
      const int field = std::min(next, count - kSide);
      for (int row = 0; row < kPanelRows; row += hn::MaxLanes(kSquares)) {
        TransposeSquares(
            kSquares, from + row * source.row_bytes + field * kBytes,
            source.row_bytes, to + field * kStride + row * kBytes, kStride);
      }
    }
  }
  return to + count * kStride;
}

template <int kPanelRows>
void PackPanelsOf(const MatrixShape& shape, const std::byte* from,
                  std::byte* to, bool fetch_ahead) {
  const BlockFormat format = FormatOf(shape.type);
  const BlockFields fields = FieldsOf(shape.type);
  const int64_t row_bytes = shape.row_bytes();
  const int64_t step = format.values == 1 ? 64 : format.bytes;  // Along a row.
  for (int row = 0; row < shape.rows; row += kPanelRows) {
    const PanelSource source = {std::min(kPanelRows, shape.rows - row),
                                row_bytes};
    const std::byte* panel = from + row * row_bytes;
    std::byte* out = to + row * row_bytes;
    if (source.rows < kPanelRows) std::memset(out, 0, kPanelRows * row_bytes);
    for (int64_t offset = 0; offset < row_bytes; offset += step) {
      const std::byte* in = panel + offset;
      const auto bytes = static_cast<int>(std::min(step, row_bytes - offset));
      if (fetch_ahead) {
        FetchNextPanel<kPanelRows>(panel, row_bytes, offset, bytes);
      }
      if (fields.halves == 0 && fields.bytes == 0) {
        out = Interleave<kPanelRows, uint32_t>(source, in, bytes / 4, out);
      } else if (fields.words == 0) {
        out = Interleave<kPanelRows, uint16_t>(source, in, bytes / 2, out);
      } else {
        out = Interleave<kPanelRows, uint32_t>(source, in + fields.words_offset,
                                               fields.words, out);
        out = Interleave<kPanelRows, uint16_t>(
            source, in + fields.halves_offset, fields.halves, out);
        out = Interleave<kPanelRows, uint8_t>(source, in, fields.bytes, out);
      }
    }
  }
}

void Pack(const MatrixShape& shape, int panel_rows, const std::byte* from,
          std::byte* to, bool fetch_ahead) {
  (panel_rows == 8    ? PackPanelsOf<8>
   : panel_rows == 16 ? PackPanelsOf<16>
                      : PackPanelsOf<32>)(shape, from, to, fetch_ahead);
}

}  // namespace
}  // namespace amoeba::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace amoeba {

HWY_EXPORT(Pack);

// The result is the same for every instruction set, so Highway may choose.
void PackPanels(const MatrixShape& shape, int panel_rows, const std::byte* from,
                std::byte* to, bool fetch_ahead) {
  HWY_DYNAMIC_DISPATCH(Pack)(shape, panel_rows, from, to, fetch_ahead);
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
#endif
