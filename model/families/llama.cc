#include <string_view>

#include "model/families/decoder.h"
#include "model/families/family.h"
#include "model/families/ffn.h"

namespace amoeba {
namespace {

// DeciCoder's own code differs from Llama's only in how it calls attention.
constexpr std::string_view kAliases[] = {"DeciCoderForCausalLM"};

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = DecoderFromConfig(config);
  if (config.Flag("attention_bias", false)) {
    AddAttentionBiases(spec, /*output_too=*/true);
  }
  SetFfns(DenseFfn(config, spec.hidden, config.Flag("mlp_bias", false)), spec);
  return spec;
}

// Mistral and Mixtral files go by this architecture too.
ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = DecoderFromGguf(metadata, /*adjacent_pairs=*/true);
  SetFfnsFromGguf(metadata, spec);
  return spec;
}

}  // namespace

constexpr Family kLlama = {
    .model_type = "llama",
    .aliases = kAliases,
    .from_config = FromConfig,
    .gguf_architecture = "llama",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
