#include <string_view>

#include "model/families/common/decoder.h"
#include "model/families/common/ffn.h"
#include "model/families/common/rope.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880,
    "num_hidden_layers": 36, "num_attention_heads": 64,
    "num_key_value_heads": 8, "max_position_embeddings": 131072,
    "head_dim": 64, "sliding_window": 128, "n_routed_experts": 128,
    "num_experts_per_tok": 4,
    "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                        "original_max_position_embeddings": 4096}})";

constexpr MoeNames kMoeNames[] = {
    {.router = "mlp.router",
     .experts = {.gate = "mlp.experts.gate_up_proj",
                 .up = "mlp.experts.gate_up_proj",
                 .down = "mlp.experts.down_proj",
                 .weight = "",
                 .bias = "_bias",
                 .interleaved = true,
                 .transposed = true}},
};

// An answer ends with the first, and a tool call with the second.
constexpr std::string_view kEndTokens[] = {"<|return|>", "<|call|>"};

constexpr double kSwigluLimit = 7;

bool Slides(int layer) { return layer % 2 == 0; }

void AddSinksAndFfns(FfnSpec ffn, double limit, ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) {
    AttentionOf(layer).sinks = Unplaced(1, AttentionOf(layer).heads);
  }
  ffn.activation = {Activation::kClamped, static_cast<float>(limit)};
  if (ffn.router) AddBias(*ffn.router);
  for (ExpertSpec& expert : ffn.experts) AddBiases(expert);
  SetFfns(ffn, spec);
}

ModelSpec FromConfig(Settings& config) {
  // Null would stand for YaRN rather than for plain rope.
  if (!config.Has("rope_scaling") && !config.Has("rope_parameters")) {
    config.Reject("rope_parameters", "is empty");
  }
  ModelSpec spec =
      DecoderFromConfig(config, {.rope_theta = 150000, .norm_epsilon = 1e-5});
  if (config.Flag("attention_bias", true)) {
    AddAttentionBiases(spec, /*output_too=*/true);
  }
  AddWindows(config, WindowFromConfig(config), Slides, spec);
  AddSinksAndFfns(RoutedFfn(config, spec.hidden),
                  config.Positive("swiglu_limit", kSwigluLimit), spec);
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = DecoderFromGguf(metadata, /*adjacent_pairs=*/false);
  // Older files do not record that this YaRN's ramp is not rounded to pairs.
  const RopeSpec rope =
      RopeFromGguf(metadata, AttentionOf(spec.layers.front()).head_dim,
                   spec.max_positions, /*default_truncate=*/false);
  const double base = metadata.Positive("rope.freq_base", 10000);
  if (metadata.Positive("rope.freq_base_swa", base) != base) {
    metadata.Refuse("rope.freq_base_swa", "a rope for each kind of layer");
  }
  const int window = metadata.Count("attention.sliding_window", kMaxPositions);
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    AttentionSpec& attention = AttentionOf(spec.layers[i]);
    attention.rope = rope;
    attention.window = Slides(i) ? window : 0;
  }
  AddSinksAndFfns(RoutedFfnFromGguf(metadata, spec.hidden), kSwigluLimit, spec);
  return spec;
}

}  // namespace

constexpr Family kGptOss = {
    .model_type = "gpt_oss",
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .moe_names = kMoeNames,
    .gguf_architecture = "gpt-oss",
    .from_gguf = FromGguf,
    .gguf_end_tokens = kEndTokens,
};

}  // namespace amoeba
