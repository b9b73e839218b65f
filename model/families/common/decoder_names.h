// What the two kinds of checkpoint call the tensors of a decoder.
#ifndef AMOEBA_MODEL_FAMILIES_COMMON_DECODER_NAMES_H_
#define AMOEBA_MODEL_FAMILIES_COMMON_DECODER_NAMES_H_

#include "model/families/common/placer.h"
#include "model/families/family.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// Both place every weight of an outline. They skip the `prediction_layers` that
// follow its own, which guess further tokens.
//
// Fails if any other tensor of a layer is left. Those of vision towers and the
// like lie outside the layers.
void PlaceHfDecoder(const Placer& place, const Family& family,
                    int prediction_layers, ModelSpec& spec);
// Also adds to the outline the biases and norms that only their tensors tell
// of.
void PlaceGgufDecoder(const Placer& place, int prediction_layers,
                      ModelSpec& spec, LayerPlacer own_layers = nullptr);

// Each turns the outline of a decoder into its first MTP layer, and places
// that.
void PlaceHfPredictor(const Placer& place, const Family& family,
                      ModelSpec& spec);
void PlaceGgufPredictor(const Placer& place, const Family& family,
                        ModelSpec& spec);

// For a family that names only the other parts of its layers in its own way.
void PlaceHfAttention(const Placer& layer, AttentionSpec& attention);
void PlaceGgufAttention(const Placer& layer, AttentionSpec& attention);
// All but its norm.
void PlaceGgufFfn(const Placer& layer, FfnSpec& ffn);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_COMMON_DECODER_NAMES_H_
