#ifndef AMOEBA_MODEL_FAMILIES_COMMON_LATENT_ATTENTION_H_
#define AMOEBA_MODEL_FAMILIES_COMMON_LATENT_ATTENTION_H_

// Outlines of decoders with DeepSeek's latent attention in every layer. The
// layers still lack their FFNs.

#include <variant>

#include "model/formats/settings.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// `shares_of_head` says that a partial rope counts from a whole head, not from
// its rotated part.
ModelSpec LatentDecoderFromConfig(Settings& config,
                                  bool shares_of_head = false);
ModelSpec LatentDecoderFromGguf(Settings& metadata);

inline LatentAttentionSpec& LatentAttentionOf(LayerSpec& layer) {
  return std::get<LatentAttentionSpec>(layer.mixer);
}

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_COMMON_LATENT_ATTENTION_H_
