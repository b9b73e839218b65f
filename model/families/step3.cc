// Step-3.5-Flash, and the text model of Step-3.7. Its sliding layers have their
// own heads and rope, and every head has a gate.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "model/families/common/decoder.h"
#include "model/families/common/ffn.h"
#include "model/families/common/rope.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 128815, "hidden_size": 4096, "intermediate_size": 11264,
    "num_hidden_layers": 45, "num_attention_heads": 64,
    "num_key_value_heads": 8, "head_dim": 128,
    "max_position_embeddings": 128000, "n_routed_experts": 288,
    "num_experts_per_tok": 8, "moe_intermediate_size": 1280,
    "share_expert_dim": 1280})";

constexpr std::string_view kAliases[] = {"step3p7"};
constexpr std::pair<const char*, const char*> kKeyAliases[] = {
    {"moe_num_experts", "num_local_experts"},
    {"moe_top_k", "num_experts_per_tok"},
    {"num_attention_groups", "num_key_value_heads"},
    {"share_expert_dims", "share_expert_dim"},
};
constexpr std::string_view kLayerKeys[] = {"num_attention_heads"};

constexpr MoeNames kMoeNames[] = {
    {.router = "moe.gate",
     .experts = {.gate = "moe.gate_proj",
                 .up = "moe.up_proj",
                 .down = "moe.down_proj"},
     .choice_bias = "moe.router_bias",
     .shared = "share_expert."},
};

void AddGatesAndNorms(ModelSpec& spec) {
  AddHeadNorms(spec);
  for (LayerSpec& layer : spec.layers)
    AttentionOf(layer).head_gate =
        Linear(AttentionOf(layer).heads, spec.hidden);
}

// A layer's limit is 0 if it has none. A dense FFN takes that of shared
// experts.
void AddLimits(Settings& settings, std::string_view routed_key,
               std::string_view shared_key, ModelSpec& spec) {
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    const auto activation = [&](std::string_view key) {
      const auto limit = static_cast<float>(settings.Item(key, i, 0));
      return limit > 0 ? Activation{Activation::kClampedSilu, limit}
                       : Activation();
    };
    FfnSpec& ffn = spec.layers[i].ffn;
    ffn.shared_activation = activation(shared_key);
    ffn.activation =
        ffn.router ? activation(routed_key) : *ffn.shared_activation;
  }
}

AttentionSpec AttentionFromConfig(Settings& config, int layer,
                                  ModelSpec& spec) {
  const bool slides = LayerIs(config, layer, "sliding_attention", false);
  std::string heads_key = "num_attention_heads";
  for (const char* key : {"attention_other_setting.num_attention_heads",
                          "num_sliding_attention_heads"}) {
    if (slides && config.Has(key)) heads_key = key;
  }
  const int heads = config.Count(
      LayerKey(config, layer, "num_attention_heads", heads_key), kMaxHeads);
  const int head_dim = config.Count("head_dim", kMaxHeadDim);
  AttentionSpec attention = CheckedAttention(
      config, "num_key_value_heads", spec.hidden, heads,
      config.Count("num_key_value_heads", kMaxHeads), head_dim);
  attention.score_scale = static_cast<float>(
      1 / std::sqrt(config.Positive("query_pre_attn_scalar", head_dim)));
  if (slides) attention.window = config.Count("sliding_window", kMaxPositions);
  attention.rope = RopeFromConfig(
      config, head_dim,
      {.theta = config.Item("rope_theta", layer, 10000),
       .rotated_share = config.Item("partial_rotary_factors", layer, 1),
       .section =
           slides ? RopeSectionOf(config, "sliding_attention")
                  : RopeSectionOf(config, "full_attention", "rope_scaling.")},
      spec.max_positions);
  return attention;
}

bool IsRouted(Settings& config, int layer) {
  constexpr std::string_view kKey = "moe_layers_enum";
  if (!config.Has(kKey)) return IsListedSparse(config, layer, layer >= 3);
  std::vector<int64_t> listed;
  if (config.Has(absl::StrCat(kKey, ".0"))) {
    listed = config.Ints(kKey);
  } else {
    for (const std::string_view number :
         absl::StrSplit(config.Text(kKey), ',', absl::SkipWhitespace())) {
      if (!absl::SimpleAtoi(number, &listed.emplace_back()))
        config.Reject(kKey, "must list numbers");
    }
  }
  return IsListedSparse(config, layer, std::ranges::count(listed, layer) > 0);
}

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = FrameFromConfig(config, 1e-5);
  if (config.Flag("mlp_bias", false))
    config.Refuse("mlp_bias", "FFNs with biases in Step");
  for (int i = 0; i < std::ssize(spec.layers); ++i)
    spec.layers[i].mixer = AttentionFromConfig(config, i, spec);
  AddGatesAndNorms(spec);
  if (config.Flag("attention_bias", false))
    AddAttentionBiases(spec, /*output_too=*/true);

  FfnSpec routed = RoutedFfn(config, spec.hidden, "moe_intermediate_size");
  AddBiasedSigmoids(routed);
  routed.routing.normalize = config.Flag("norm_expert_weight", true);
  routed.routing.scale =
      static_cast<float>(config.Positive("moe_router_scaling_factor", 1));
  routed.shared =
      GatedExpert(spec.hidden, config.Count("share_expert_dim", kMaxWidth));
  SetFfns(
      config, routed, [&](int i) { return IsRouted(config, i); },
      "intermediate_size", spec);
  AddLimits(config, "swiglu_limits", "swiglu_limits_shared", spec);
  MarkNormsLessOne(spec);
  return spec;
}

// As in llama.cpp, full layers turn half of each head.
ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = FrameFromGguf(metadata);
  const int head_dim = metadata.Count("attention.key_length", kMaxHeadDim);
  const double theta = metadata.Positive("rope.freq_base", 10000);
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    const int heads =
        CountOfLayer(metadata, "attention.head_count", i, kMaxHeads);
    AttentionSpec attention = CheckedAttention(
        metadata, "attention.head_count_kv", spec.hidden, heads,
        CountOfLayer(metadata, "attention.head_count_kv", i, kMaxHeads),
        head_dim);
    const bool slides =
        metadata.Item("attention.sliding_window_pattern", i, 0) != 0;
    if (slides)
      attention.window =
          metadata.Count("attention.sliding_window", kMaxPositions);
    attention.rope =
        PlainRope(metadata, slides ? "rope.freq_base_swa" : "rope.freq_base",
                  theta, slides ? head_dim : head_dim / 2);
    spec.layers[i].mixer = attention;
  }
  AddGatesAndNorms(spec);
  metadata.Count("moe_every_n_layers", 1, 1);
  SetFfnsFromGguf(metadata, spec, {.sigmoid = true});
  for (LayerSpec& layer : spec.layers) {
    if (layer.ffn.router)
      layer.ffn.shared = GatedExpert(
          spec.hidden,
          metadata.Count("expert_shared_feed_forward_length", kMaxWidth));
  }
  AddLimits(metadata, "swiglu_clamp_exp", "swiglu_clamp_shexp", spec);
  return spec;
}

}  // namespace

constexpr Family kStep35 = {
    .model_type = "step3p5",
    .aliases = kAliases,
    .config_defaults = kDefaults,
    .key_aliases = kKeyAliases,
    .layer_keys = kLayerKeys,
    .from_config = FromConfig,
    .moe_names = kMoeNames,
    .gguf_architecture = "step35",
    .from_gguf = FromGguf,
    .windows_have_own_rope = true,
};

}  // namespace amoeba
