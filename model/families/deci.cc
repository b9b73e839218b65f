// DeciLM is Llama with a number of KV heads for each layer.
#include <string_view>

#include "model/families/common/decoder.h"
#include "model/families/common/ffn.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kAliases[] = {"deci_lm", "DeciLMForCausalLM"};

// Nemotron has the same class and GGUF architecture.
constexpr std::string_view kNemotronFeature =
    "a layer that may lack its attention or its FFN";

ModelSpec FromConfig(Settings& config) {
  if (config.Has("block_configs")) {
    config.Refuse("block_configs", kNemotronFeature);
  }
  ModelSpec spec = DecoderFromConfig(
      config, {.kv_heads_list = "num_key_value_heads_per_layer"});
  SetFfns(DenseFfn(config, spec.hidden), spec);
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  if (metadata.Ints("attention.head_count").size() > 1) {
    metadata.Refuse("attention.head_count", kNemotronFeature);
  }
  return kLlama.from_gguf(metadata);
}

}  // namespace

constexpr Family kDeci = {
    .model_type = "deci",
    .aliases = kAliases,
    .from_config = FromConfig,
    .gguf_architecture = "deci",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
