// Phi-3.5-MoE, which routes by SparseMixer.
//
// Past its original length, LongRoPE gives all positions other frequencies,
// those that are stored already too. A token's logits would then depend on how
// long its sequence becomes, so the context ends there.

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "model/families/common/decoder.h"
#include "model/families/common/decoder_names.h"
#include "model/families/common/ffn.h"
#include "model/families/common/rope.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 32064, "hidden_size": 4096, "intermediate_size": 6400,
    "num_hidden_layers": 32, "num_attention_heads": 32,
    "num_key_value_heads": 8, "max_position_embeddings": 131072,
    "n_routed_experts": 16, "num_experts_per_tok": 2, "eos_token_id": 2})";

constexpr MoeNames kMoeNames[] = {
    {.router = "block_sparse_moe.gate",
     .experts = {.gate = "block_sparse_moe.experts.#.w1",
                 .up = "block_sparse_moe.experts.#.w3",
                 .down = "block_sparse_moe.experts.#.w2"}},
    {.router = "mlp.router",
     .experts = {.gate = "mlp.experts.gate_up_proj",
                 .up = "mlp.experts.gate_up_proj",
                 .down = "mlp.experts.down_proj",
                 .weight = ""}},
};

// That of the published models, which GGUF files do not record.
constexpr double kJitter = 0.01;

void Finish(Settings& settings, std::string_view chosen_key,
            AttentionSpec attention, FfnSpec ffn, double jitter,
            ModelSpec& spec) {
  if (ffn.experts_per_token != 2)
    settings.Reject(chosen_key, "must be 2 for SparseMixer");
  ffn.routing = {.mixer_margin = static_cast<float>(2 * std::max(jitter, 0.0))};
  spec.final_norm = attention.norm = ffn.norm = LayerNorm(spec.hidden);
  if (attention.window >= spec.max_positions) attention.window = 0;
  for (LayerSpec& layer : spec.layers) layer = {.mixer = attention, .ffn = ffn};
}

RopeSpec ShortRope(Settings& config, int head_dim, int& max_positions) {
  const std::string section =
      config.Has("rope_scaling") ? "rope_scaling." : "rope_parameters.";
  if (!config.Has(section + "short_factor"))
    return RopeFromConfig(config, head_dim, {.theta = 1e6}, max_positions);
  RopeSpec rope =
      PlainRope(config,
                config.Has(section + "rope_theta") ? section + "rope_theta"
                                                   : "rope_theta",
                1e6, head_dim);
  for (int pair = 0; float& frequency : rope.frequencies) {
    frequency /= static_cast<float>(
        config.Positive(absl::StrCat(section, "short_factor.", pair++)));
  }
  rope.amplitude =
      static_cast<float>(config.Positive(section + "short_mscale"));
  const std::string key = "original_max_position_embeddings";
  max_positions =
      config.Count(config.Has(key) ? key : section + key, kMaxPositions);
  return rope;
}

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = FrameFromConfig(config, 1e-5);
  const int heads = config.Count("num_attention_heads", kMaxHeads);
  const int head_dim =
      config.Count("head_dim", kMaxHeadDim, spec.hidden / heads);
  AttentionSpec attention = CheckedAttention(
      config, "num_key_value_heads", spec.hidden, heads,
      config.Count("num_key_value_heads", kMaxHeads, heads), head_dim);
  attention.rope = ShortRope(config, head_dim, spec.max_positions);
  attention.window = WindowFromConfig(config);
  Finish(config, "num_experts_per_tok", attention,
         RoutedFfn(config, spec.hidden),
         config.Number("router_jitter_noise", kJitter), spec);
  if (config.Flag("attention_bias", false))
    AddAttentionBiases(spec, /*output_too=*/true);
  if (config.Flag("lm_head_bias", false))
    spec.head_bias = Unplaced(1, spec.vocab_size);
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = FrameFromGguf(metadata);
  const int heads = metadata.Count("attention.head_count", kMaxHeads);
  const int head_dim =
      metadata.Count("attention.key_length", kMaxHeadDim, spec.hidden / heads);
  AttentionSpec attention = CheckedAttention(
      metadata, "attention.head_count_kv", spec.hidden, heads,
      metadata.Count("attention.head_count_kv", kMaxHeads, heads), head_dim);
  attention.rope =
      PlainRope(metadata, "rope.freq_base", 10000,
                metadata.Count("rope.dimension_count", head_dim, head_dim));
  attention.rope.amplitude =
      static_cast<float>(metadata.Positive("rope.scaling.attn_factor", 1));
  attention.window =
      metadata.CountOrZero("attention.sliding_window", kMaxPositions);
  spec.max_positions = metadata.Count("rope.scaling.original_context_length",
                                      kMaxPositions, spec.max_positions);
  Finish(metadata, "expert_used_count", attention,
         RoutedFfnFromGguf(metadata, spec.hidden), kJitter, spec);
  return spec;
}

void PlaceGguf(const Placer& place, ModelSpec& spec) {
  place.Ignore("rope_factors_long.");
  PlaceGgufDecoder(place, 0, spec);
}

}  // namespace

constexpr Family kPhiMoe = {
    .model_type = "phimoe",
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .moe_names = kMoeNames,
    .gguf_architecture = "phimoe",
    .from_gguf = FromGguf,
    .place_gguf = PlaceGguf,
};

}  // namespace amoeba
