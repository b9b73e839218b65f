#include "model/spec/weight_views.h"

#include <glog/logging.h>

#include <memory>
#include <utility>

#include "base/round.h"

namespace amoeba {
namespace {

WeightView ViewOf(const WeightRef& weights) {
  CHECK(!weights.view || weights.view->rows.empty());
  return weights.view ? *weights.view : WeightView{.stored = weights.shape};
}

}  // namespace

WeightRef SliceRows(const WeightRef& weights, int first, int count, int step) {
  CHECK_LT(first + (count - 1) * step, weights.shape.rows);
  if (count == weights.shape.rows) return weights;
  WeightRef slice = weights;
  slice.shape.rows = count;
  if (!weights.view && step == 1) {
    slice.offset += first * weights.shape.row_bytes();
    return slice;
  }
  WeightView view = ViewOf(weights);
  (view.transposed ? view.first_col : view.first_row) += first * view.row_step;
  view.row_step *= step;
  slice.view = std::make_shared<WeightView>(view);
  return slice;
}

WeightRef PickRows(const WeightRef& weights, std::vector<int32_t> rows) {
  WeightView view = ViewOf(weights);
  CHECK(!view.transposed);
  for (int32_t& row : rows) {
    CHECK_LT(row, weights.shape.rows);
    row = view.first_row + row * view.row_step;
  }
  WeightRef picked = weights;
  picked.shape.rows = static_cast<int>(rows.size());
  view.row_step = 1;
  view.rows = std::move(rows);
  picked.view = std::make_shared<WeightView>(std::move(view));
  return picked;
}

WeightRef Transpose(const WeightRef& weights) {
  WeightView view = ViewOf(weights);
  CHECK_EQ(view.row_step, 1);
  view.transposed = !view.transposed;
  WeightRef result = weights;
  result.view = std::make_shared<WeightView>(view);
  std::swap(result.shape.rows, result.shape.cols);
  if (FormatOf(result.shape.type).values > 1) {
    result.shape.type = WeightType::kF16;
  }
  return result;
}

WeightRef EveryNthValue(const WeightRef& table, int first, int step) {
  CHECK(!table.view && table.shape.rows == 1);
  WeightRef columns = table;
  columns.shape.rows = table.shape.cols / step;
  columns.shape.cols = step;
  return SliceRows(Transpose(columns), first, 1);
}

int64_t StoredRowBytes(const WeightView& view) {
  const MatrixShape& stored = view.stored;
  if (!view.scales) return stored.row_bytes();
  return stored.type == WeightType::kFP8 ? stored.cols : stored.cols / 2;
}

int64_t ScaleRowBytes(const WeightView& view) {
  const MatrixShape& stored = view.stored;
  if (!view.scales) return 0;
  if (stored.type != WeightType::kFP8) {
    return stored.cols / FormatOf(stored.type).values;
  }
  return int64_t{CeilDiv(stored.cols, view.scales->block_cols)} *
         FormatOf(view.scales->type).bytes;
}

}  // namespace amoeba
