// Granite takes the softmax of only the chosen experts' scores, which equals
// rescaling their shares of the full softmax.
#include <string_view>

#include "model/families/common/decoder.h"
#include "model/families/common/ffn.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
    "num_hidden_layers": 32, "num_attention_heads": 32,
    "max_position_embeddings": 2048, "n_routed_experts": 8,
    "num_experts_per_tok": 2, "eos_token_id": 2})";

constexpr MoeNames kMoeNames[] = {
    {.router = "block_sparse_moe.router.layer",
     .experts = {.gate = "block_sparse_moe.input_linear",
                 .up = "block_sparse_moe.input_linear",
                 .down = "block_sparse_moe.output_linear"}},
    {.router = "block_sparse_moe.router",
     .experts = {.gate = "block_sparse_moe.experts.gate_up_proj",
                 .up = "block_sparse_moe.experts.gate_up_proj",
                 .down = "block_sparse_moe.experts.down_proj",
                 .weight = ""}},
};

float Multiplier(Settings& settings, std::string_view key) {
  return static_cast<float>(settings.Positive(key, 1));
}

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = DecoderFromConfig(config);
  if (config.Flag("attention_bias", false)) {
    AddAttentionBiases(spec, /*output_too=*/true);
  }
  spec.embedding_scale = Multiplier(config, "embedding_multiplier");
  spec.residual_scale = Multiplier(config, "residual_multiplier");
  spec.logit_scale = 1 / Multiplier(config, "logits_scaling");
  for (LayerSpec& layer : spec.layers) {
    AttentionOf(layer).score_scale = Multiplier(config, "attention_multiplier");
  }
  SetFfns(RoutedFfn(config, spec.hidden), spec);
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = kLlama.from_gguf(metadata);
  spec.embedding_scale = Multiplier(metadata, "embedding_scale");
  spec.residual_scale = Multiplier(metadata, "residual_scale");
  spec.logit_scale = 1 / Multiplier(metadata, "logit_scale");
  return spec;
}

}  // namespace

constexpr Family kGraniteMoe = {
    .model_type = "granitemoe",
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .moe_names = kMoeNames,
    .gguf_architecture = "granitemoe",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
