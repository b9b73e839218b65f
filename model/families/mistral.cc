#include <string_view>

#include "model/families/common/decoder.h"
#include "model/families/common/ffn.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
    "num_hidden_layers": 32, "num_attention_heads": 32,
    "num_key_value_heads": 8, "max_position_embeddings": 131072,
    "sliding_window": 4096, "eos_token_id": 2})";

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = DecoderFromConfig(config);
  AddWindows(config, WindowFromConfig(config), [](int) { return true; }, spec);
  SetFfns(DenseFfn(config, spec.hidden), spec);
  return spec;
}

}  // namespace

constexpr Family kMistral = {
    .model_type = "mistral",
    .config_defaults = kDefaults,
    .from_config = FromConfig,
};

}  // namespace amoeba
