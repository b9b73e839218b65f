// The text model of Llama 4. Layers with a rope attend within chunks, and the
// others to everything. The chosen expert's weight multiplies its input.

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "model/families/common/decoder.h"
#include "model/families/common/ffn.h"
#include "model/families/common/rope.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 202048, "hidden_size": 5120, "intermediate_size": 8192,
    "intermediate_size_mlp": 16384, "num_hidden_layers": 48,
    "num_attention_heads": 40, "num_key_value_heads": 8, "head_dim": 128,
    "max_position_embeddings": 131072, "n_routed_experts": 16,
    "num_experts_per_tok": 1, "attention_chunk_size": 8192,
    "eos_token_id": 2})";

constexpr std::string_view kAliases[] = {"llama4"};

constexpr MoeNames kMoeNames[] = {
    {.router = "feed_forward.router",
     .experts = {.gate = "feed_forward.experts.gate_up_proj",
                 .up = "feed_forward.experts.gate_up_proj",
                 .down = "feed_forward.experts.down_proj",
                 .weight = "",
                 .transposed = true},
     .shared = "feed_forward.shared_expert.",
     .dense = "feed_forward."},
    // As quantisers write them.
    {.router = "feed_forward.router",
     .experts = {.gate = "feed_forward.experts.#.gate_proj",
                 .up = "feed_forward.experts.#.up_proj",
                 .down = "feed_forward.experts.#.down_proj"},
     .shared = "feed_forward.shared_expert."},
};

// Those of the published models, which GGUF files do not record.
constexpr int kChunk = 8192;
constexpr int kRopeInterval = 4;
constexpr QueryTemperature kTemperature = {
    .scale = 0.1f, .length = 8192, .offset = 1};

// In the model's code the norms come after the rope, and so undo any amplitude.
void SetLayer(bool has_rope, bool has_norms, int chunk,
              const QueryTemperature& temperature, AttentionSpec& attention) {
  attention.window = chunk;
  attention.chunked = chunk > 0;
  attention.rope.adjacent_pairs = true;
  if (!has_rope) {
    attention.rope = {};
    attention.temperature = temperature;
  } else if (has_norms) {
    attention.query_norm = attention.key_norm =
        UnweightedNorm(attention.head_dim);
    attention.rope.amplitude = 1;
  }
}

FfnSpec WithSharedExpert(Settings& settings, std::string_view chosen_key,
                         FfnSpec ffn) {
  if (ffn.experts_per_token > 1)
    settings.Refuse(chosen_key, "more than one expert for a token of Llama 4");
  ffn.routing = {.sigmoid = true, .normalize = false};
  ffn.weighs_input = true;
  ffn.shared = ffn.experts.front();
  return ffn;
}

ModelSpec FromConfig(Settings& config) {
  ExpectName(config, "hidden_act", "silu");
  ModelSpec spec = BareFrameFromConfig(config, 1e-5);
  const int heads = config.Count("num_attention_heads", kMaxHeads);
  const int head_dim =
      config.Count("head_dim", kMaxHeadDim, spec.hidden / heads);
  AttentionSpec attention = CheckedAttention(
      config, "num_key_value_heads", spec.hidden, heads,
      config.Count("num_key_value_heads", kMaxHeads, heads), head_dim);
  attention.rope =
      RopeFromConfig(config, head_dim, {.theta = 500000}, spec.max_positions);
  QueryTemperature temperature = {
      static_cast<float>(config.Number("attn_scale", kTemperature.scale)),
      config.Count("floor_scale", kMaxPositions, kTemperature.length),
      kTemperature.offset};
  if (!config.IsTrue("attn_temperature_tuning", true)) temperature = {};
  const int interval =
      config.Count("no_rope_layer_interval", kMaxLayers, kRopeInterval);
  const int chunk = config.CountOrZero("attention_chunk_size", kMaxPositions);
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    // Despite its name, the list has ones for the layers with a rope.
    const bool has_rope =
        config.Item("no_rope_layers", i, (i + 1) % interval) != 0;
    spec.layers[i].mixer = attention;
    SetLayer(has_rope, config.Flag("use_qk_norm", true),
             LayerIs(config, i, "chunked_attention", has_rope) ? chunk : 0,
             temperature, AttentionOf(spec.layers[i]));
  }
  if (config.Flag("attention_bias", false))
    AddAttentionBiases(spec, /*output_too=*/true);

  const std::vector<int64_t> listed = config.Ints("moe_layers");
  const int step =
      config.CountOrZero("interleave_moe_layer_step", kMaxLayers, 1);
  SetFfns(
      config,
      WithSharedExpert(config, "num_experts_per_tok",
                       RoutedFfn(config, spec.hidden)),
      [&](int i) {
        return listed.empty() ? step > 0 && (i + 1) % step == 0
                              : std::ranges::count(listed, i) > 0;
      },
      "intermediate_size_mlp", spec);
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = DecoderFromGguf(metadata, /*adjacent_pairs=*/true);
  if (metadata.Has("attention.sliding_window"))
    metadata.Refuse("attention.sliding_window",
                    "Llama 4 without its usual chunks");
  const FfnSpec routed = WithSharedExpert(
      metadata, "expert_used_count", RoutedFfnFromGguf(metadata, spec.hidden));
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    const bool has_rope = metadata.Item("attention.rope_pattern", i,
                                        (i + 1) % kRopeInterval) != 0;
    // As in llama.cpp, only its 128 experts tell of Maverick, which has no
    // norms.
    SetLayer(has_rope, routed.experts.size() != 128, has_rope ? kChunk : 0,
             kTemperature, AttentionOf(spec.layers[i]));
  }
  const int step = metadata.Count("interleave_moe_layer_step", kMaxLayers);
  SetFfns(
      metadata, routed, [&](int i) { return (i + 1) % step == 0; },
      "feed_forward_length", spec);
  return spec;
}

}  // namespace

constexpr Family kLlama4 = {
    .model_type = "llama4_text",
    .aliases = kAliases,
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .moe_names = kMoeNames,
    .gguf_architecture = "llama4",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
