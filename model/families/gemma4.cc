// The text models of Gemma 4, dense and with experts. Each sublayer's result
// has a norm, and full layers have wider heads than sliding ones. Beside the
// experts runs a dense FFN, with norms of its own.

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "model/families/common/decoder.h"
#include "model/families/common/decoder_names.h"
#include "model/families/common/ffn.h"
#include "model/families/common/rope.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216,
    "num_hidden_layers": 30, "num_attention_heads": 8, "num_key_value_heads": 4,
    "head_dim": 256, "global_head_dim": 512, "max_position_embeddings": 131072,
    "sliding_window": 512, "tie_word_embeddings": true,
    "hidden_size_per_layer_input": 256, "eos_token_id": 1,
    "rope_parameters": {"sliding_attention": {"rope_theta": 10000},
    "full_attention": {"rope_type": "proportional",
    "partial_rotary_factor": 0.25, "rope_theta": 1000000}}})";

constexpr std::string_view kAliases[] = {"gemma4"};
constexpr std::pair<const char*, const char*> kKeyAliases[] = {
    {"expert_intermediate_size", "moe_intermediate_size"},
    {"top_k_experts", "num_experts_per_tok"}};
constexpr std::string_view kLayerKeys[] = {"head_dim", "num_key_value_heads"};

// A turn ends with the first, and a tool call with the second.
constexpr std::string_view kEndTokens[] = {"<turn|>", "<|tool_response>"};

constexpr std::string_view kLayerInputs = "an embedding for each layer";

// `ffn` is routed, or else has only the dense FFN, `width` wide.
void Finish(FfnSpec ffn, int width, double logit_cap, ModelSpec& spec) {
  const NormSpec norm = RmsNorm(spec.hidden);
  ffn.norm = norm;
  ffn.activation = {Activation::kGelu};
  if (ffn.router) {
    ffn.shared = GatedExpert(spec.hidden, width);
    ffn.router_norm = ffn.shared_norm = ffn.routed_post_norm =
        ffn.shared_post_norm = norm;
    ffn.router_norm->weight.transform = WeightRef::Transform::kOverRootOfWidth;
    ffn.expert_scales = Unplaced(1, ffn.router->outputs());
  } else {
    ffn.experts = {GatedExpert(spec.hidden, width)};
  }
  AddHeadNorms(spec);
  for (LayerSpec& layer : spec.layers) {
    AttentionSpec& attention = AttentionOf(layer);
    attention.score_scale = 1;
    attention.value_norm = UnweightedNorm(attention.head_dim);
    layer.ffn = ffn;
    layer.after_mixer = {norm};
    layer.after_ffn = {norm, Unplaced(1, 1)};
  }
  spec.embedding_scale = static_cast<float>(std::sqrt(spec.hidden));
  spec.logit_cap = static_cast<float>(logit_cap);
}

AttentionSpec AttentionFromConfig(Settings& config, int layer,
                                  ModelSpec& spec) {
  const bool slides =
      layer + 1 < std::ssize(spec.layers) &&
      LayerIs(config, layer, "sliding_attention", (layer + 1) % 6 != 0);
  const bool shares = !slides && config.Flag("attention_k_eq_v", false);
  const bool global = !slides && !config.Has("per_layer_config") &&
                      !config.IsNull("per_layer_config");
  const std::string kv_key =
      LayerKey(config, layer, "num_key_value_heads",
               global && shares && config.Has("num_global_key_value_heads")
                   ? "num_global_key_value_heads"
                   : "num_key_value_heads");
  const int heads = config.Count("num_attention_heads", kMaxHeads);
  const int head_dim =
      config.Count(LayerKey(config, layer, "head_dim",
                            global ? "global_head_dim" : "head_dim"),
                   kMaxHeadDim);
  AttentionSpec attention =
      CheckedAttention(config, kv_key, spec.hidden, heads,
                       config.Count(kv_key, kMaxHeads), head_dim);
  if (shares) attention.value = {};
  if (slides) attention.window = config.Count("sliding_window", kMaxPositions);
  const std::string section = slides ? "rope_parameters.sliding_attention."
                                     : "rope_parameters.full_attention.";
  RopeDefaults defaults = {.section = section};
  if (config.Name(section + "rope_type", "") == "proportional")
    defaults.rotated_share = 1;
  attention.rope =
      RopeFromConfig(config, head_dim, defaults, spec.max_positions);
  return attention;
}

ModelSpec FromConfig(Settings& config) {
  ExpectName(config, "hidden_activation", "gelu_pytorch_tanh");
  ExpectName(config, "use_bidirectional_attention", "vision");
  if (config.IsSet("hidden_size_per_layer_input"))
    config.Refuse("hidden_size_per_layer_input", kLayerInputs);
  if (config.Flag("attention_bias", false))
    config.Refuse("attention_bias", "attention with biases in Gemma");
  ModelSpec spec = BareFrameFromConfig(config);
  for (int i = 0; i < std::ssize(spec.layers); ++i)
    spec.layers[i].mixer = AttentionFromConfig(config, i, spec);
  FfnSpec ffn;
  if (config.Flag("enable_moe_block", false))
    ffn = RoutedFfn(config, spec.hidden, "moe_intermediate_size");
  Finish(ffn, config.Count("intermediate_size", kMaxWidth),
         config.Number("final_logit_softcapping", 0), spec);
  return spec;
}

// A table of divisors stops the pairs that the full layers do not turn.
ModelSpec FromGguf(Settings& metadata) {
  if (metadata.IsSet("embedding_length_per_layer_input"))
    metadata.Refuse("embedding_length_per_layer_input", kLayerInputs);
  ModelSpec spec = FrameFromGguf(metadata);
  const int heads = metadata.Count("attention.head_count", kMaxHeads);
  const int window = metadata.Count("attention.sliding_window", kMaxPositions);
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    const bool slides =
        metadata.Item("attention.sliding_window_pattern", i, 0) != 0;
    const std::string own = slides ? "_swa" : "";
    const int head_dim =
        metadata.Count("attention.key_length" + own, kMaxHeadDim);
    metadata.Count("attention.value_length" + own, head_dim,
                   head_dim);  // The tensors show any other.
    AttentionSpec attention = CheckedAttention(
        metadata, "attention.head_count_kv", spec.hidden, heads,
        CountOfLayer(metadata, "attention.head_count_kv", i, kMaxHeads),
        head_dim);
    if (slides) attention.window = window;
    attention.rope = PlainRope(
        metadata, "rope.freq_base" + own, slides ? 1e4 : 1e6,
        metadata.Count("rope.dimension_count" + own, head_dim, head_dim));
    spec.layers[i].mixer = attention;
  }
  FfnSpec ffn;
  if (metadata.IsSet("expert_count"))
    ffn = RoutedFfnFromGguf(metadata, spec.hidden);
  Finish(ffn, metadata.Count("feed_forward_length", kMaxWidth),
         metadata.Number("final_logit_softcapping", 0), spec);
  return spec;
}

struct NormNames {
  std::string_view after_mixer;
  std::string_view before_dense;
  std::string_view before_experts;
  std::string
      after_ffn;  // Followed by _1 for the dense FFN, and _2 for the experts.
  std::string_view router;
  std::string_view layer_scale;
};

void PlaceNorms(const Placer& place, const NormNames& names, LayerSpec& layer) {
  FfnSpec& ffn = layer.ffn;
  place.Norm(names.after_mixer, layer.after_mixer.norm);
  place.Norm(ffn.router ? names.before_experts : names.before_dense, ffn.norm);
  place.Norm(names.before_dense, ffn.shared_norm);
  place.Norm(names.after_ffn, layer.after_ffn.norm);
  place.Norm(names.after_ffn + "_1", ffn.shared_post_norm);
  place.Norm(names.after_ffn + "_2", ffn.routed_post_norm);
  place.Table(names.layer_scale, layer.after_ffn.scale);
  if (ffn.router_norm) place.Table(names.router, ffn.router_norm->weight);
}

void PlaceHfLayer(const Placer& place, LayerSpec& layer) {
  constexpr ExpertNames kStacked = {.gate = "gate_up_proj",
                                    .up = "gate_up_proj",
                                    .down = "down_proj",
                                    .weight = ""};
  constexpr ExpertNames kApart = {
      .gate = "#.gate_proj", .up = "#.up_proj", .down = "#.down_proj"};
  FfnSpec& ffn = layer.ffn;
  PlaceHfAttention(place, AttentionOf(layer));
  PlaceNorms(place,
             {"post_attention_layernorm", "pre_feedforward_layernorm",
              "pre_feedforward_layernorm_2", "post_feedforward_layernorm",
              "router.scale", "layer_scalar"},
             layer);
  place.Under("mlp.").Experts(
      {.gate = "gate_proj", .up = "up_proj", .down = "down_proj"},
      {ffn.router ? &*ffn.shared : ffn.experts.data(), 1});
  if (!ffn.router) return;
  place.Linear("router.proj", ffn.router);
  place.Table("router.per_expert_scale", ffn.expert_scales);
  const Placer experts = place.Under("experts.");
  experts.Experts(experts.HasExperts(kApart) ? kApart : kStacked, ffn.experts);
}

void PlaceGgufLayer(const Placer& place, LayerSpec& layer) {
  FfnSpec& ffn = layer.ffn;
  if (!place.Has("attn_v.weight")) AttentionOf(layer).value = {};
  PlaceGgufAttention(place, AttentionOf(layer));
  PlaceNorms(
      place,
      {"post_attention_norm", "ffn_norm", "pre_ffw_norm_2", "post_ffw_norm",
       "ffn_gate_inp.scale", "layer_output_scale.weight"},
      layer);
  std::optional<ExpertSpec> dense = std::exchange(ffn.shared, std::nullopt);
  PlaceGgufFfn(place, ffn);
  if (!dense) return;
  place.Experts({.gate = "ffn_gate", .up = "ffn_up", .down = "ffn_down"},
                {&*dense, 1});
  ffn.shared = dense;
  // NVFP4 and FP8 have taken the same tensor for their factors.
  const WeightRef& down = ffn.experts.front().down;
  if (down.view && down.view->parts) ffn.expert_scales.reset();
  place.Table("ffn_down_exps.scale", ffn.expert_scales);
}

}  // namespace

constexpr Family kGemma4 = {
    .model_type = "gemma4_text",
    .aliases = kAliases,
    .config_defaults = kDefaults,
    .key_aliases = kKeyAliases,
    .layer_keys = kLayerKeys,
    .from_config = FromConfig,
    .place_hf_layer = PlaceHfLayer,
    .gguf_architecture = "gemma4",
    .from_gguf = FromGguf,
    .place_gguf_layer = PlaceGgufLayer,
    .windows_have_own_rope = true,
    .gguf_end_tokens = kEndTokens,
};

}  // namespace amoeba
