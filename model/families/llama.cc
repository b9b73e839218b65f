#include <string_view>

#include "model/families/common/decoder.h"
#include "model/families/common/ffn.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
    "num_hidden_layers": 32, "num_attention_heads": 32,
    "max_position_embeddings": 2048, "eos_token_id": 2})";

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
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .gguf_architecture = "llama",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
