#include "model/spec/weight_views.h"

#include <glog/logging.h>

#include <memory>
#include <utility>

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
  if (weights.view && !weights.view->rows.empty()) {
    WeightView picked = *weights.view;
    picked.rows.resize(count);
    for (int i = 0; i < count; ++i)
      picked.rows[i] = weights.view->rows[first + i * step];
    slice.view = std::make_shared<WeightView>(std::move(picked));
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
    // Stores fix F16 for the types up to FP8.
    result.shape.type = view.parts ? view.parts->widened
                        : result.shape.type <= WeightType::kFP8
                            ? WeightType::kF16
                            : WeightType::kF32;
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

std::array<Plane, 4> PlanesOf(const WeightRef& weights) {
  const WeightView& view = *weights.view;
  QuantParts parts = view.parts.value_or(
      QuantParts{.values = {.line_bytes = view.stored.row_bytes()}});
  parts.values.file = weights.file;
  parts.values.offset = weights.offset;
  return {parts.values, parts.scales, parts.zeros, parts.factor};
}

}  // namespace amoeba
