#include <string_view>

#include "model/families/decoder.h"
#include "model/families/family.h"
#include "model/families/ffn.h"
#include "model/families/rope.h"

namespace amoeba {
namespace {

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
  // Left out, it would stand for YaRN rather than for plain rope.
  if (!config.Has("rope_scaling") && !config.Has("rope_parameters")) {
    config.Reject("rope_scaling", "is missing");
  }
  ModelSpec spec = DecoderFromConfig(config, {.rope_theta = 150000,
                                              .norm_epsilon = 1e-5,
                                              .kv_heads = 8,
                                              .head_dim = 64});
  if (config.Flag("attention_bias", true)) {
    AddAttentionBiases(spec, /*output_too=*/true);
  }
  AddWindows(config, WindowFromConfig(config, 128), Slides, spec);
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
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    AttentionSpec& attention = AttentionOf(spec.layers[i]);
    attention.rope = rope;
    if (!Slides(i)) attention.window = 0;
  }
  AddSinksAndFfns(RoutedFfnFromGguf(metadata, spec.hidden), kSwigluLimit, spec);
  return spec;
}

}  // namespace

constexpr Family kGptOss = {
    .model_type = "gpt_oss",
    .from_config = FromConfig,
    .moe_names = kMoeNames,
    .gguf_architecture = "gpt-oss",
    .from_gguf = FromGguf,
    .gguf_end_tokens = kEndTokens,
};

}  // namespace amoeba
