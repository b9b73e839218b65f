#ifndef AMOEBA_MODEL_SPEC_DENSE_VISITOR_H_
#define AMOEBA_MODEL_SPEC_DENSE_VISITOR_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "model/spec/model_spec.h"

namespace amoeba {

using WeightVisitor = absl::FunctionRef<void(const WeightRef&)>;

// Visits, in a fixed order, all the weights of `spec` but the matrices of
// `FfnSpec::experts`. A matrix is multiplied with, and a table is looked up in.
void ForEachDenseWeight(const ModelSpec& spec, WeightVisitor on_matrix,
                        WeightVisitor on_table);

// Those of its matrices that belong to a layer's mixer and cross-attention, and
// to its FFN.
void ForEachMixerMatrix(const LayerSpec& layer, WeightVisitor on_matrix);
void ForEachFfnMatrix(const LayerSpec& layer, WeightVisitor on_matrix);

// All the values of `spec`, with the experts'.
int64_t Parameters(const ModelSpec& spec);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SPEC_DENSE_VISITOR_H_
