// What the two kinds of checkpoint call the tensors of a decoder.
#ifndef AMOEBA_MODEL_FAMILIES_COMMON_DECODER_NAMES_H_
#define AMOEBA_MODEL_FAMILIES_COMMON_DECODER_NAMES_H_

#include <span>

#include "model/families/common/placer.h"
#include "model/families/family.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// Both place every weight of an outline. They skip the `prediction_layers` that
// follow its own, which guess further tokens.
//
// Fails if any other tensor of a layer is left. Those of vision towers and the
// like lie outside the layers.
void PlaceHfDecoder(const Placer& place, std::span<const MoeNames> moe_names,
                    int prediction_layers, ModelSpec& spec);
// Also adds to the outline the biases and norms that only their tensors tell
// of.
void PlaceGgufDecoder(const Placer& place, int prediction_layers,
                      ModelSpec& spec);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_COMMON_DECODER_NAMES_H_
