// Parts and rearrangements of placed weights of any type. They read nothing.
#ifndef AMOEBA_MODEL_SPEC_WEIGHT_VIEWS_H_
#define AMOEBA_MODEL_SPEC_WEIGHT_VIEWS_H_

#include <array>
#include <cstdint>
#include <vector>

#include "model/spec/weight_ref.h"

namespace amoeba {

// The `count` rows `first`, `first + step`, and so on.
WeightRef SliceRows(const WeightRef& weights, int first, int count,
                    int step = 1);

// Row r of the result is row `rows[r]` of `weights`, which must not be
// transposed. The result cannot be picked from or transposed in turn.
WeightRef PickRows(const WeightRef& weights, std::vector<int32_t> rows);

// Quantised weights become floats, since their blocks run along rows. `weights`
// must not have been sliced with a step.
WeightRef Transpose(const WeightRef& weights);

// The values `first`, `first + step`, and so on of a table that has one row and
// no view, such as one half of an interleaved bias.
WeightRef EveryNthValue(const WeightRef& table, int first, int step);

// The values, scales, zeros and factor of `weights`, which has a view.
std::array<Plane, 4> PlanesOf(const WeightRef& weights);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SPEC_WEIGHT_VIEWS_H_
