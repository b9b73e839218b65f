// Where weights lie in a checkpoint.
#ifndef AMOEBA_MODEL_SPEC_WEIGHT_REF_H_
#define AMOEBA_MODEL_SPEC_WEIGHT_REF_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/tensor.h"
#include "model/spec/quant_parts.h"

namespace amoeba {

// How to gather a matrix that is not simply a run of bytes in its file. Its
// values are converted if `WeightRef::shape` has another type than `stored`.
struct WeightView {
  MatrixShape stored;  // The matrix that starts at `WeightRef::offset`.
  std::optional<QuantParts> parts;
  // Row r is row `first_row + r * row_step` of the stored matrix, from column
  // `first_col` on. If `transposed`, its type is a plain float, and it is
  // instead column `first_col + r * row_step`, from row `first_row` down.
  bool transposed = false;
  int first_row = 0;
  int first_col = 0;
  int row_step = 1;
  // If set, row r is stored row `rows[r]` instead. Such a view is not
  // transposed.
  std::vector<int32_t> rows = {};
};

// A matrix, or a table of floats such as a norm's weights, which has one row.
struct WeightRef {
  // Applied to each value of a table as it loads.
  enum class Transform : uint8_t {
    kNone,
    kPlusOne,
    kNegatedExp,
    kOverRootOfWidth
  };

  int file = 0;  // Index into `ModelSpec::files`.
  int64_t offset = 0;
  MatrixShape shape;  // As the reader delivers it.
  // Without a view, it is `shape.file_bytes()` contiguous bytes, row after row.
  std::shared_ptr<const WeightView> view;
  Transform transform = Transform::kNone;
  // Of a table: so many of its first values are for other tensor ranks.
  int skipped = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SPEC_WEIGHT_REF_H_
