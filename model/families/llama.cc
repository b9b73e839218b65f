#include "model/families/decoder.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = DecoderFromConfig(config);
  const FfnSpec ffn = DenseFfn(config, spec.hidden, "intermediate_size");
  for (LayerSpec& layer : spec.layers) layer.ffn = ffn;
  return spec;
}

// Mistral and Mixtral files go by this architecture too. The converter reorders
// the rows of queries and keys so that rope pairs are neighbours.
ModelSpec FromGguf(Settings& metadata) {
  return DecoderFromGguf(metadata, /*adjacent_pairs=*/true);
}

}  // namespace

constexpr Family kLlama = {
    .model_type = "llama",
    .from_config = FromConfig,
    .gguf_architecture = "llama",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
