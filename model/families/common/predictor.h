#ifndef AMOEBA_MODEL_FAMILIES_COMMON_PREDICTOR_H_
#define AMOEBA_MODEL_FAMILIES_COMMON_PREDICTOR_H_

#include <string_view>

#include "model/families/common/placer.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// The modules of an MTP layer that an ordinary layer lacks.
struct PredictorNames {
  std::string_view embedding_norm;
  std::string_view state_norm;
  std::string_view projection;
  std::string_view final_norm;
};

// Turns the outline of a decoder into that of its MTP layer, and places those
// modules. Returns the layer, which is yet to be placed, or null after an
// error. `usual_names` says whether the family names its layers as most
// decoders do.
LayerSpec* OutlinePredictor(const Placer& place, const PredictorNames& names,
                            bool usual_names, ModelSpec& spec);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_COMMON_PREDICTOR_H_
