#include "cache/io/view_gatherer.h"

#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include <cmath>
#include "absl/status/status_macros.h"
#include "base/half.h"
#include "kernels/block_decode.h"
#include "model/spec/weight_views.h"

namespace amoeba {
namespace {

// Each piece of a transpose reads every stored row, so its pieces are larger.
constexpr int64_t kMaxTransposedPieceBytes = 32 << 20;

// The scale of the FP8 value in column `col`, from its row of scales.
float ScaleAt(const ScalePlane& plane, const std::byte* scales, int col) {
  if (plane.file == kUnitScales) return 1;
  const int64_t index = col / plane.block_cols;
  float scale;
  DecodeBlocks(plane.type, scales + index * FormatOf(plane.type).bytes,
               {&scale, 1});
  return scale;
}

// A file pairs neighbouring nibbles, and a block pairs those 16 values apart.
void JoinMxfp4(const std::byte* values, std::byte scale, std::byte* block) {
  std::array<uint8_t, 16> in;
  std::array<uint16_t, 8> out;
  std::memcpy(in.data(), values, sizeof in);
  for (int i = 0; i < 8; ++i) {
    const uint16_t low = in[i];
    const uint16_t high = in[i + 8];
    out[i] = ((low | low << 4) & 0x0F0F) | ((high << 4 | high << 8) & 0xF0F0);
  }
  block[0] = scale;
  std::memcpy(block + 1, out.data(), sizeof out);
}

// The kernels read such a code as a number, so its block's scale has to tell.
bool HasFp8Nan(std::span<const std::byte> codes) {
  uint8_t largest = 0;  // Without an early exit, the loop is vectorized.
  for (const std::byte code : codes) {
    largest = std::max(largest, static_cast<uint8_t>(code & std::byte{0x7F}));
  }
  return largest == 0x7F;
}

// Writes one stored row as whole blocks.
void JoinRow(const WeightView& view, const std::byte* values,
             const std::byte* scales, std::byte* out) {
  const MatrixShape& stored = view.stored;
  if (!view.scales) {
    std::memcpy(out, values, stored.row_bytes());
    return;
  }
  const BlockFormat& format = FormatOf(stored.type);
  for (int col = 0; col < stored.cols; col += format.values) {
    if (stored.type == WeightType::kMXFP4) {
      JoinMxfp4(values + col / 2, *scales++, out);
    } else {
      const std::span codes(values + col, FormatOf(WeightType::kFP8).values);
      const float scale =
          HasFp8Nan(codes) ? NAN : ScaleAt(*view.scales, scales, col);
      std::memcpy(out, &scale, sizeof scale);
      std::memcpy(out + sizeof scale, codes.data(), codes.size());
    }
    out += format.bytes;
  }
}

// FP8 rows need not be whole blocks.
void DecodeRow(const WeightView& view, const std::byte* values,
               const std::byte* scales, std::span<float> out) {
  const MatrixShape& stored = view.stored;
  if (stored.type == WeightType::kFP8 && view.scales) {
    float scale = 0;
    for (int col = 0; col < stored.cols; ++col) {
      if (col % view.scales->block_cols == 0) {
        scale = ScaleAt(*view.scales, scales, col);
      }
      out[col] = scale * Fp8ToFloat(static_cast<uint8_t>(values[col]));
    }
    return;
  }
  std::vector<std::byte> blocks(stored.row_bytes());
  JoinRow(view, values, scales, blocks.data());
  DecodeBlocks(stored.type, blocks.data(), out);
}

}  // namespace

// Stored rows that one read has brought in.
struct ViewGatherer::Run {
  const std::byte* Values(int i) const { return values + i * values_stride; }
  const std::byte* Scales(int i) const {
    const int row = first_row + i * step;
    return scales + (row / block_rows - first_row / block_rows) * scales_stride;
  }

  int first_row;
  int step;
  int rows;
  const std::byte* values = nullptr;
  int64_t values_stride;
  const std::byte* scales = nullptr;
  int64_t scales_stride;
  int block_rows = 1;
};

ViewGatherer::ViewGatherer(const WeightRef& weights, int64_t read_bytes,
                           int64_t read_slack)
    : weights_(weights),
      view_(*weights.view),
      stored_step_(view_.transposed ? 1 : view_.row_step) {
  const MatrixShape& shape = weights.shape;
  const int64_t limit =
      view_.transposed ? kMaxTransposedPieceBytes : read_bytes;
  const int64_t groups = limit / (kPackRows * shape.row_bytes());
  piece_rows_ = static_cast<int>(
      std::min<int64_t>(shape.rows, std::max<int64_t>(groups, 1) * kPackRows));
  piece_bytes_ = piece_rows_ * shape.row_bytes();

  run_rows_ = static_cast<int>(
      std::clamp<int64_t>(read_bytes / (stored_step_ * StoredRowBytes(view_)),
                          1, view_.transposed ? shape.cols : piece_rows_));
  const int spanned = (run_rows_ - 1) * stored_step_ + 1;
  values_bytes_ = spanned * StoredRowBytes(view_) + read_slack;
  if (view_.scales) {
    const int scale_rows = CeilDiv(spanned, view_.scales->block_rows) + 1;
    scales_bytes_ = scale_rows * ScaleRowBytes(view_) + read_slack;
  }
}

absl::Status ViewGatherer::Gather(int first_row, int rows,
                                  std::span<std::byte> staging,
                                  RangeReader read) const {
  CHECK_GE(std::ssize(staging), staging_bytes());
  std::byte* const values_buffer = staging.data() + piece_bytes_;
  const MatrixShape& shape = weights_.shape;
  const bool transposed = view_.transposed;
  const int skipped = first_row * view_.row_step;
  const int first_stored = view_.first_row + (transposed ? 0 : skipped);
  const int first_col = view_.first_col + (transposed ? skipped : 0);
  const int stored_rows = transposed ? shape.cols : rows;
  const int cols = transposed ? rows : shape.cols;
  // Between the places in the piece of two stored rows.
  const int64_t out_stride =
      transposed ? FormatOf(shape.type).bytes : shape.row_bytes();

  for (int done = 0; done < stored_rows;) {
    Run run = {.first_row = first_stored + done * stored_step_,
               .step = stored_step_,
               .rows = std::min(run_rows_, stored_rows - done),
               .values_stride = stored_step_ * StoredRowBytes(view_),
               .scales_stride = ScaleRowBytes(view_)};
    if (!view_.rows.empty()) {
      const auto listed =
          std::span(view_.rows).subspan(first_row + done, run.rows);
      run.first_row = listed[0];
      run.rows = 1;
      while (run.rows < std::ssize(listed) &&
             listed[run.rows] == run.first_row + run.rows)
        ++run.rows;
    }
    const int last_row = run.first_row + (run.rows - 1) * run.step;
    const auto read_rows = [&](int file, int64_t offset, int64_t row_bytes,
                               std::byte* buffer) {
      const int first = run.first_row / run.block_rows;
      return read(file, offset + first * row_bytes,
                  (last_row / run.block_rows - first + 1) * row_bytes, buffer);
    };
    ABSL_ASSIGN_OR_RETURN(run.values,
                          read_rows(weights_.file, weights_.offset,
                                    StoredRowBytes(view_), values_buffer));
    if (view_.scales) run.block_rows = view_.scales->block_rows;
    if (const auto& plane = view_.scales; plane && plane->file != kUnitScales) {
      ABSL_ASSIGN_OR_RETURN(
          run.scales, read_rows(plane->file, plane->offset, run.scales_stride,
                                values_buffer + values_bytes_));
    }

    std::byte* const out = staging.data() + done * out_stride;
    if (shape.type != view_.stored.type) {
      Convert(run, first_col, cols, out);
    } else if (!transposed) {
      CopyRows(run, out);
    } else if (shape.type == WeightType::kF32) {
      CopyColumns<uint32_t>(run, first_col, cols, out);
    } else {
      CopyColumns<uint16_t>(run, first_col, cols, out);
    }
    done += run.rows;
  }
  return absl::OkStatus();
}

void ViewGatherer::CopyRows(const Run& run, std::byte* out) const {
  const int64_t row_bytes = weights_.shape.row_bytes();
  for (int i = 0; i < run.rows; ++i, out += row_bytes) {
    if (view_.scales) {
      JoinRow(view_, run.Values(i), run.Scales(i), out);
    } else {
      // Only floats can start in a later column.
      const int64_t value_bytes = FormatOf(view_.stored.type).bytes;
      std::memcpy(out, run.Values(i) + view_.first_col * value_bytes,
                  row_bytes);
    }
  }
}

template <typename Value>
void ViewGatherer::CopyColumns(const Run& run, int first_col, int cols,
                               std::byte* out) const {
  const int64_t row_bytes = weights_.shape.row_bytes();
  // A local copy, which the stores cannot alias.
  const Run rows = run;
  for (int col = 0; col < cols; ++col, out += row_bytes) {
    const size_t offset = (first_col + col * view_.row_step) * sizeof(Value);
    for (int i = 0; i < rows.rows; ++i) {
      std::memcpy(out + i * sizeof(Value), rows.Values(i) + offset,
                  sizeof(Value));
    }
  }
}

void ViewGatherer::Convert(const Run& run, int first_col, int cols,
                           std::byte* out) const {
  const bool to_halves = weights_.shape.type == WeightType::kF16;
  CHECK(to_halves || weights_.shape.type == WeightType::kF32);
  int64_t row_stride = weights_.shape.row_bytes();
  int64_t col_stride = FormatOf(weights_.shape.type).bytes;
  if (view_.transposed) std::swap(row_stride, col_stride);
  const int col_step = view_.transposed ? view_.row_step : 1;
  std::vector<float> row(view_.stored.cols);
  for (int i = 0; i < run.rows; ++i, out += row_stride) {
    DecodeRow(view_, run.Values(i), run.Scales(i), row);
    for (int col = 0; col < cols; ++col) {
      const float value = row[first_col + col * col_step];
      if (to_halves) {
        const uint16_t half = FloatToHalf(value);
        std::memcpy(out + col * col_stride, &half, sizeof half);
      } else {
        std::memcpy(out + col * col_stride, &value, sizeof value);
      }
    }
  }
}

}  // namespace amoeba
