#ifndef AMOEBA_MODEL_SPEC_TENSOR_SLICES_H_
#define AMOEBA_MODEL_SPEC_TENSOR_SLICES_H_

#include "model/spec/model_spec.h"

namespace amoeba {

// Cuts `spec` down to what the tensor rank of `spec.part` holds. Only output
// rows are divided, so no sum is cut. Routers, gates and tables stay whole,
// since they are quicker to run on every rank than to gather.
void KeepTensorSlices(ModelSpec& spec);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SPEC_TENSOR_SLICES_H_
