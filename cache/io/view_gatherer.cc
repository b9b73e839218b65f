#include "cache/io/view_gatherer.h"

#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/status/status_macros.h"
#include "base/half.h"
#include "cache/io/row_joiner.h"
#include "kernels/block_decode.h"
#include "model/spec/weight_views.h"

namespace amoeba {
namespace {

// Each piece of a transpose, or of parts that go by inputs, reads every stored
// row, so its pieces are larger.
constexpr int64_t kMaxTransposedPieceBytes = 32 << 20;

}  // namespace

// Stored rows that one read has brought in.
struct ViewGatherer::Run {
  const std::byte* Values(int i) const { return starts[0] + i * values_stride; }
  RowJoiner::Row Row(int i, const std::array<Plane, 4>& planes) const {
    RowJoiner::Row row = {first_row + i * step};
    for (size_t j = 0; j < planes.size(); ++j) {
      const int rows = planes[j].line_rows;
      if (starts[j] == nullptr) continue;
      row.lines[j] = starts[j] + (row.index / rows - first_row / rows) *
                                     planes[j].line_bytes;
    }
    return row;
  }

  int first_row;
  int step;
  int rows;
  int64_t values_stride;
  std::array<const std::byte*, 4> starts = {};  // By plane.
};

ViewGatherer::ViewGatherer(const WeightRef& weights, int64_t read_bytes,
                           int64_t read_slack)
    : weights_(weights),
      view_(*weights.view),
      planes_(PlanesOf(weights)),
      stored_step_(view_.transposed ? 1 : view_.row_step) {
  const MatrixShape& shape = weights.shape;
  const bool by_inputs = view_.parts && view_.parts->by_inputs();
  const int64_t limit =
      view_.transposed || by_inputs ? kMaxTransposedPieceBytes : read_bytes;
  const int64_t groups = limit / (kPackRows * shape.row_bytes());
  piece_rows_ = static_cast<int>(
      std::min<int64_t>(shape.rows, std::max<int64_t>(groups, 1) * kPackRows));
  piece_bytes_ = piece_rows_ * shape.row_bytes();

  run_rows_ = view_.transposed ? shape.cols : piece_rows_;
  if (!by_inputs) {
    run_rows_ = static_cast<int>(std::clamp<int64_t>(
        read_bytes / (stored_step_ * planes_[0].line_bytes), 1, run_rows_));
  }
  const int spanned = (run_rows_ - 1) * stored_step_ + 1;
  for (size_t i = 0; i < planes_.size(); ++i) {
    const auto& [file, offset, line_bytes, line_rows] = planes_[i];
    if (file == Plane::kAbsent) continue;
    const int lines = std::min(CeilDiv(spanned - 1, line_rows) + 1,
                               CeilDiv(view_.stored.rows, line_rows));
    plane_bytes_[i] = lines * line_bytes + read_slack;
  }
}

absl::Status ViewGatherer::Gather(int first_row, int rows,
                                  std::span<std::byte> staging,
                                  RangeReader read) const {
  CHECK_GE(std::ssize(staging), staging_bytes());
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
               .values_stride = stored_step_ * planes_[0].line_bytes};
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
    std::byte* buffer = staging.data() + piece_bytes_;
    for (size_t i = 0; i < planes_.size(); buffer += plane_bytes_[i++]) {
      const auto& [file, offset, line_bytes, line_rows] = planes_[i];
      if (file == Plane::kAbsent) continue;
      const int first = run.first_row / line_rows;
      ABSL_ASSIGN_OR_RETURN(
          run.starts[i],
          read(file, offset + first * line_bytes,
               (last_row / line_rows - first + 1) * line_bytes, buffer));
    }

    std::byte* const out = staging.data() + done * out_stride;
    if (shape.type != view_.stored.type ||
        (view_.parts && FormatOf(shape.type).values == 1)) {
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
  if (view_.parts) {
    RowJoiner joiner(view_);
    for (int i = 0; i < run.rows; ++i, out += row_bytes)
      joiner.Join(run.Row(i, planes_), out);
    return;
  }
  // Only floats can start in a later column.
  const int64_t skipped =
      int64_t{view_.first_col} * FormatOf(view_.stored.type).bytes;
  for (int i = 0; i < run.rows; ++i, out += row_bytes) {
    std::memcpy(out, run.Values(i) + skipped, row_bytes);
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
  const WeightType type = weights_.shape.type;
  CHECK_EQ(FormatOf(type).values, 1);
  std::optional<RowJoiner> joiner;
  if (view_.parts) joiner.emplace(view_);
  int64_t row_stride = weights_.shape.row_bytes();
  int64_t col_stride = FormatOf(weights_.shape.type).bytes;
  if (view_.transposed) std::swap(row_stride, col_stride);
  const int col_step = view_.transposed ? view_.row_step : 1;
  std::vector<float> row(view_.stored.cols);
  for (int i = 0; i < run.rows; ++i, out += row_stride) {
    if (joiner) {
      joiner->Decode(run.Row(i, planes_), row);
    } else {
      DecodeBlocks(view_.stored.type, run.Values(i), row);
    }
    for (int col = 0; col < cols; ++col) {
      const float value = row[first_col + col * col_step];
      if (type != WeightType::kF32) {
        // BF16 is chosen only where it is exact.
        const uint16_t half =
            type == WeightType::kF16
                ? FloatToHalf(value)
                : static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16);
        std::memcpy(out + col * col_stride, &half, sizeof half);
      } else {
        std::memcpy(out + col * col_stride, &value, sizeof value);
      }
    }
  }
}

}  // namespace amoeba
