// Mistral Small 4: latent attention, whose queries grow with their position.

#include <string_view>

#include "model/families/common/ffn.h"
#include "model/families/common/latent_attention.h"
#include "model/families/common/parts.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 12288,
    "num_hidden_layers": 36, "num_attention_heads": 32,
    "max_position_embeddings": 1048576, "q_lora_rank": 1024,
    "kv_lora_rank": 256, "qk_nope_head_dim": 64, "qk_rope_head_dim": 64,
    "v_head_dim": 128, "n_routed_experts": 128, "num_experts_per_tok": 4,
    "moe_intermediate_size": 2048, "n_shared_experts": 1, "topk_group": 1,
    "eos_token_id": 2, "rope_parameters": {"type": "yarn", "factor": 128,
    "original_max_position_embeddings": 8192, "mscale": 1, "mscale_all_dim": 1,
    "llama_4_scaling_beta": 0.1}})";

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = LatentDecoderFromConfig(config, /*shares_of_head=*/true);
  const QueryTemperature temperature = {
      static_cast<float>(
          config.Number("rope_parameters.llama_4_scaling_beta", 0)),
      config.Count("rope_parameters.original_max_position_embeddings",
                   kMaxPositions)};
  for (LayerSpec& layer : spec.layers)
    LatentAttentionOf(layer).temperature = temperature;

  FfnSpec routed = RoutedFfn(config, spec.hidden, "moe_intermediate_size");
  routed.routing = {
      .normalize = config.Flag("norm_topk_prob", true),
      .scale = static_cast<float>(config.Positive("routed_scaling_factor", 1)),
      .groups_by_best_two = true};
  AddGroups(config, "n_group", "topk_group", routed);
  AddSharedExperts(config, "n_shared_experts", routed);
  const int first = config.CountOrZero("first_k_dense_replace", kMaxLayers);
  SetFfns(
      config, routed, [&](int layer) { return layer >= first; },
      "intermediate_size", spec);
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = LatentDecoderFromGguf(metadata);
  SetFfnsFromGguf(metadata, spec, {.normalize = false});
  for (LayerSpec& layer : spec.layers)
    layer.ffn.routing.groups_by_best_two =
        layer.ffn.experts.size() >= size_t{2} * layer.ffn.routing.groups;
  return spec;
}

}  // namespace

constexpr Family kMistral4 = {
    .model_type = "mistral4",
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .gguf_architecture = "mistral4",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
