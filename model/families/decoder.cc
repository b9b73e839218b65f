#include "model/families/decoder.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/str_cat.h"
#include "model/families/rope.h"

namespace amoeba {
namespace {

// The names of the settings that both formats have.
struct DecoderKeys {
  std::string_view hidden;
  std::string_view layers;
  std::string_view max_positions;
  std::string_view norm_epsilon;
  std::string_view heads;
  std::string_view kv_heads;
  std::string_view head_dim;
};

ModelSpec ReadDecoder(Settings& settings, const DecoderKeys& keys,
                      const ConfigDefaults& defaults) {
  ModelSpec spec;
  spec.hidden = settings.Count(keys.hidden, kMaxWidth);
  spec.max_positions = settings.Count(keys.max_positions, kMaxPositions);
  spec.norm_epsilon = static_cast<float>(
      settings.Positive(keys.norm_epsilon, defaults.norm_epsilon));
  spec.final_norm.weight = Unplaced(1, spec.hidden);

  const int heads = settings.Count(keys.heads, kMaxHeads);
  const int kv_heads =
      settings.Count(keys.kv_heads, kMaxHeads,
                     defaults.kv_heads == 0 || settings.IsNull(keys.kv_heads)
                         ? heads
                         : defaults.kv_heads);
  if (heads % kv_heads != 0) {
    settings.Reject(keys.kv_heads,
                    absl::StrCat("is ", kv_heads, ", but must divide the ",
                                 heads, " attention heads"));
  }
  const int head_dim =
      settings.Count(keys.head_dim, kMaxHeadDim, spec.hidden / heads);
  if (head_dim % 2 != 0) {
    settings.Reject(keys.head_dim,
                    absl::StrCat("is ", head_dim, ", but must be even"));
  }

  LayerSpec layer;
  AttentionSpec& attention = std::get<AttentionSpec>(layer.mixer);
  attention.heads = heads;
  attention.kv_heads = kv_heads;
  attention.head_dim = head_dim;
  attention.score_scale = static_cast<float>(1 / std::sqrt(head_dim));
  attention.norm.weight = Unplaced(1, spec.hidden);
  attention.query.weights = Unplaced(heads * head_dim, spec.hidden);
  attention.key.weights = attention.value.weights =
      Unplaced(kv_heads * head_dim, spec.hidden);
  attention.output.weights = Unplaced(spec.hidden, heads * head_dim);
  spec.layers.assign(settings.Count(keys.layers, kMaxLayers), layer);
  return spec;
}

void RefuseGgufFeatures(Settings& metadata, int head_dim) {
  if (metadata.Positive("attention.value_length", head_dim) != head_dim) {
    metadata.Refuse("attention.value_length",
                    "a value length other than the key length");
  }
  constexpr int kSoftmaxGating = 1;
  if (metadata.IsSet("expert_gating_func") &&
      metadata.Positive("expert_gating_func") != kSoftmaxGating) {
    metadata.Refuse("expert_gating_func", "routing other than by softmax");
  }
  if (metadata.IsSet("expert_weights_scale") &&
      metadata.Positive("expert_weights_scale") != 1) {
    metadata.Refuse("expert_weights_scale", "scaling the experts' weights");
  }
  for (const char* key :
       {"attention.sliding_window_pattern", "attention.rope_pattern"}) {
    if (metadata.IsSet(key)) metadata.Refuse(key, "a pattern of layers");
  }
}

}  // namespace

ModelSpec DecoderFromConfig(Settings& config, const ConfigDefaults& defaults) {
  for (const char* key : {"attention_bias", "mlp_bias"}) {
    if (config.Flag(key, false)) config.Refuse(key, "adding biases");
  }
  const std::string activation = config.Name("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    config.Refuse("hidden_act",
                  absl::StrCat("the activation \"", activation, "\""));
  }

  ModelSpec spec = ReadDecoder(config,
                               {.hidden = "hidden_size",
                                .layers = "num_hidden_layers",
                                .max_positions = "max_position_embeddings",
                                .norm_epsilon = "rms_norm_eps",
                                .heads = "num_attention_heads",
                                .kv_heads = "num_key_value_heads",
                                .head_dim = "head_dim"},
                               defaults);
  const RopeSpec rope = RopeFromConfig(
      config, std::get<AttentionSpec>(spec.layers.front().mixer).head_dim,
      defaults.rope_theta, spec.max_positions);
  for (LayerSpec& layer : spec.layers)
    std::get<AttentionSpec>(layer.mixer).rope = rope;

  spec.vocab_size = config.Count("vocab_size", kMaxVocabSize);
  spec.embedding = Unplaced(spec.vocab_size, spec.hidden);
  if (!config.Flag("tie_word_embeddings", false)) spec.head = spec.embedding;
  return spec;
}

ModelSpec DecoderFromGguf(Settings& metadata, bool adjacent_pairs) {
  ModelSpec spec =
      ReadDecoder(metadata,
                  {.hidden = "embedding_length",
                   .layers = "block_count",
                   .max_positions = "context_length",
                   .norm_epsilon = "attention.layer_norm_rms_epsilon",
                   .heads = "attention.head_count",
                   .kv_heads = "attention.head_count_kv",
                   .head_dim = "attention.key_length"},
                  {});
  LayerSpec layer = spec.layers.front();
  AttentionSpec& attention = std::get<AttentionSpec>(layer.mixer);
  RefuseGgufFeatures(metadata, attention.head_dim);
  attention.rope =
      RopeFromGguf(metadata, attention.head_dim, spec.max_positions);
  attention.rope.adjacent_pairs = adjacent_pairs;
  if (metadata.IsSet("attention.sliding_window")) {
    attention.window =
        metadata.Count("attention.sliding_window", kMaxPositions);
  }
  if (metadata.IsSet("attention.scale")) {
    attention.score_scale =
        static_cast<float>(metadata.Positive("attention.scale"));
  }

  if (metadata.IsSet("expert_count")) {
    layer.ffn = RoutedFfn(metadata, spec.hidden,
                          {.experts = "expert_count",
                           .experts_per_token = "expert_used_count",
                           .width = metadata.IsSet("expert_feed_forward_length")
                                        ? "expert_feed_forward_length"
                                        : "feed_forward_length"});
    layer.ffn.routing.normalize = metadata.Flag("expert_weights_norm", true);
  } else {
    layer.ffn = DenseFfn(metadata, spec.hidden, "feed_forward_length");
  }
  std::ranges::fill(spec.layers, layer);
  return spec;
}

int WindowFromConfig(Settings& config, int fallback) {
  if (config.IsNull("sliding_window")) return 0;
  return config.Has("sliding_window")
             ? config.Count("sliding_window", kMaxPositions)
             : fallback;
}

FfnSpec DenseFfn(Settings& settings, int hidden, std::string_view width_key) {
  const int width = settings.Count(width_key, kMaxWidth);
  FfnSpec ffn;
  ffn.norm.weight = Unplaced(1, hidden);
  ffn.experts.push_back({.gate = Unplaced(width, hidden),
                         .up = Unplaced(width, hidden),
                         .down = Unplaced(hidden, width)});
  return ffn;
}

FfnSpec RoutedFfn(Settings& settings, int hidden, const RoutedFfnKeys& keys) {
  FfnSpec ffn = DenseFfn(settings, hidden, keys.width);
  const int experts = settings.Count(keys.experts, kMaxExperts);
  ffn.experts.resize(experts, ffn.experts.front());
  ffn.experts_per_token = settings.Count(keys.experts_per_token, experts);
  ffn.router = LinearSpec{Unplaced(experts, hidden)};
  return ffn;
}

void AddEosTokens(std::span<const int64_t> tokens, ModelSpec& spec) {
  for (const int64_t token : tokens) {
    if (token >= 0 && token < spec.vocab_size) {
      spec.eos_tokens.push_back(static_cast<int32_t>(token));
    }
  }
  std::ranges::sort(spec.eos_tokens);
  spec.eos_tokens.erase(std::ranges::unique(spec.eos_tokens).begin(),
                        spec.eos_tokens.end());
}

}  // namespace amoeba
