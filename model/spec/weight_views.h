// Parts and rearrangements of placed weights of any type. They read nothing.
#ifndef AMOEBA_MODEL_SPEC_WEIGHT_VIEWS_H_
#define AMOEBA_MODEL_SPEC_WEIGHT_VIEWS_H_

#include <cstdint>

#include <vector>
#include "model/spec/weight_ref.h"

namespace amoeba {

// As the file of a `ScalePlane`, it says that every FP8 scale is 1.
inline constexpr int kUnitScales = -1;

// The `count` rows `first`, `first + step`, and so on.
WeightRef SliceRows(const WeightRef& weights, int first, int count,
                    int step = 1);

// Row r of the result is row `rows[r]` of `weights`, which must not be
// transposed. The result cannot be sliced or transposed in turn.
WeightRef PickRows(const WeightRef& weights, std::vector<int32_t> rows);

// Quantised weights become F16, since their blocks run along rows. `weights`
// must not have been sliced with a step.
WeightRef Transpose(const WeightRef& weights);

// The values `first`, `first + step`, and so on of a table that has one row and
// no view, such as one half of an interleaved bias.
WeightRef EveryNthValue(const WeightRef& table, int first, int step);

// What one row of `view.stored` takes in its file, without any scale plane.
int64_t StoredRowBytes(const WeightView& view);
// What one row of the scale plane takes, or 0 if there is none.
int64_t ScaleRowBytes(const WeightView& view);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SPEC_WEIGHT_VIEWS_H_
