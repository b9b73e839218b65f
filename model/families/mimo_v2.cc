// MiMo-V2. Its values are shorter than its keys, and its sliding layers have
// sinks, their own rope and more KV heads.

#include <string>
#include <string_view>
#include <utility>

#include "model/families/common/decoder.h"
#include "model/families/common/decoder_names.h"
#include "model/families/common/deepseek_ffn.h"
#include "model/families/common/ffn.h"
#include "model/families/common/rope.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 152576, "hidden_size": 4096, "intermediate_size": 16384,
    "num_hidden_layers": 48, "num_attention_heads": 64,
    "num_key_value_heads": 4, "head_dim": 192, "v_head_dim": 128,
    "max_position_embeddings": 131072, "sliding_window": 128,
    "attention_value_scale": 0.707, "n_routed_experts": 256,
    "num_experts_per_tok": 8, "moe_intermediate_size": 2048, "topk_group": 1,
    "norm_topk_prob": true})";

constexpr std::string_view kAliases[] = {"mimo_v2"};
constexpr std::pair<const char*, const char*> kKeyAliases[] = {
    {"layernorm_epsilon", "rms_norm_eps"}};

void ShortenValues(int value_dim, double scale, AttentionSpec& attention) {
  attention.value.weights.shape.rows = attention.kv_heads * value_dim;
  attention.output.weights.shape.cols = attention.heads * value_dim;
  attention.output_scale = static_cast<float>(scale);
}

AttentionSpec AttentionFromConfig(Settings& config, int layer,
                                  ModelSpec& spec) {
  const bool slides =
      LayerIs(config, layer, "sliding_attention",
              config.Item("hybrid_layer_pattern", layer,
                          layer == 0 ? 0 : (layer + 1) % 6) != 0);
  // Published configs repeat the sizes for sliding layers.
  const auto count = [&](const std::string& key, int max, int times = 1) {
    return slides && config.Has("swa_" + key)
               ? config.Count("swa_" + key, max)
               : config.Count(key, max / times) * times;
  };
  const int heads = count("num_attention_heads", kMaxHeads);
  const int head_dim = count("head_dim", kMaxHeadDim);
  AttentionSpec attention = CheckedAttention(
      config, "num_key_value_heads", spec.hidden, heads,
      count("num_key_value_heads", kMaxHeads, slides ? 2 : 1), head_dim);
  ShortenValues(count("v_head_dim", head_dim),
                config.Positive("attention_value_scale", 1), attention);
  if (slides) attention.window = config.Count("sliding_window", kMaxPositions);
  if (config.Flag(slides ? "add_swa_attention_sink_bias"
                         : "add_full_attention_sink_bias",
                  slides))
    attention.sinks = Unplaced(1, heads);
  attention.rope = RopeFromConfig(
      config, head_dim,
      {.theta = slides
                    ? config.Positive("swa_rope_theta", 10000)
                    : config.Positive(
                          "rope_theta",
                          config.Positive("rope_parameters.rope_theta", 5e6)),
       .rotated_share = config.Positive("partial_rotary_factor", 0.334),
       .section = RopeSectionOf(config,
                                slides ? "sliding_attention" : "full_attention",
                                "rope_scaling.")},
      spec.max_positions);
  return attention;
}

// The `attention_chunk_size` of published configs only repeats the window.
ModelSpec FromConfig(Settings& config) {
  ExpectName(config, "hidden_act", "silu");
  ModelSpec spec = BareFrameFromConfig(config, 1e-5);
  for (int i = 0; i < std::ssize(spec.layers); ++i)
    spec.layers[i].mixer = AttentionFromConfig(config, i, spec);
  if (config.Flag("attention_bias", false))
    AddAttentionBiases(spec, /*output_too=*/false);
  SetDeepseekFfns(
      config, {.scoring = "sigmoid", .method = "noaux_tc", .dense_layers = 1},
      spec);
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = FrameFromGguf(metadata);
  const int heads = metadata.Count("attention.head_count", kMaxHeads);
  const int head_dim = metadata.Count("attention.key_length", kMaxHeadDim);
  const RopeSpec rope = RopeFromGguf(metadata, head_dim, spec.max_positions);
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    AttentionSpec attention = CheckedAttention(
        metadata, "attention.head_count_kv", spec.hidden, heads,
        CountOfLayer(metadata, "attention.head_count_kv", i, kMaxHeads),
        head_dim);
    ShortenValues(metadata.Count("attention.value_length", head_dim),
                  metadata.Positive("attention.value_scale", 1), attention);
    attention.rope = rope;
    if (metadata.Item("attention.sliding_window_pattern", i, 0) != 0) {
      attention.window =
          metadata.Count("attention.sliding_window", kMaxPositions);
      attention.rope = PlainRope(metadata, "rope.freq_base_swa", 10000,
                                 2 * static_cast<int>(rope.frequencies.size()));
    }
    spec.layers[i].mixer = attention;
  }
  // Only the tensors tell which layers are dense, so for now all are both.
  FfnSpec ffn = RoutedFfnFromGguf(metadata, spec.hidden, {.sigmoid = true});
  ffn.shared = GatedExpert(spec.hidden,
                           metadata.Count("feed_forward_length", kMaxWidth));
  SetFfns(ffn, spec);
  return spec;
}

void PlaceGgufLayer(const Placer& place, LayerSpec& layer) {
  AttentionSpec& attention = AttentionOf(layer);
  if (place.Has("attn_sinks.weight"))
    attention.sinks = Unplaced(1, attention.heads);
  PlaceGgufAttention(place, attention);
  if (place.Has("ffn_gate_inp.weight")) {
    layer.ffn.shared.reset();
  } else {
    layer.ffn = {.norm = layer.ffn.norm, .shared = layer.ffn.shared};
  }
  place.Norm("ffn_norm", layer.ffn.norm);
  PlaceGgufFfn(place, layer.ffn);
}

}  // namespace

constexpr Family kMiMoV2 = {
    .model_type = "mimo_v2_flash",
    .aliases = kAliases,
    .config_defaults = kDefaults,
    .key_aliases = kKeyAliases,
    .from_config = FromConfig,
    .gguf_architecture = "mimo2",
    .from_gguf = FromGguf,
    .place_gguf_layer = PlaceGgufLayer,
};

}  // namespace amoeba
