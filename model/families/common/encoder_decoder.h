// The parts from which encoder-decoders build their outlines.
#ifndef AMOEBA_MODEL_FAMILIES_COMMON_ENCODER_DECODER_H_
#define AMOEBA_MODEL_FAMILIES_COMMON_ENCODER_DECODER_H_

#include <span>
#include <string_view>

#include "model/families/common/placer.h"
#include "model/formats/settings.h"
#include "model/spec/model_spec.h"

namespace amoeba {

inline std::span<LayerSpec> EncoderLayers(ModelSpec& spec) {
  return std::span(spec.layers).first(spec.encoder_layers());
}

inline std::span<LayerSpec> DecoderLayers(ModelSpec& spec) {
  return std::span(spec.layers).subspan(spec.encoder_layers());
}

// Gives `spec` an encoder of its first `encoder_layers`, and the others
// cross-attention in the shape of their own. Both stacks end in `final_norm`.
void AddEncoder(int encoder_layers, const NormSpec& final_norm,
                ModelSpec& spec);

// Reads the size of the vocabulary, whether the head is tied, and the token
// that starts the decoder.
void AddVocabulary(Settings& config, int default_start_token, ModelSpec& spec);
// Places the head, and the embedding of both stacks, which a checkpoint keeps
// after `root` under one name or under several.
void PlaceSharedVocabulary(const Placer& place, std::string_view root,
                           ModelSpec& spec);

// A lone expert with no gate.
FfnSpec UngatedFfn(int hidden, int width);
// Reads one of transformers' names for it.
Activation ReadActivation(Settings& config, std::string_view key,
                          std::string_view fallback);
// Turns a lone expert into as many as `num_experts`, behind a router.
void AddRouter(Settings& config, FfnSpec& ffn);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_COMMON_ENCODER_DECODER_H_
