// Qwen2 and Qwen3, dense and with experts. The second generation has biases on
// queries, keys and values, and the third has norms on their heads instead.
#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "model/families/common/decoder.h"
#include "model/families/common/ffn.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kQwen2Defaults = R"({
    "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
    "num_hidden_layers": 32, "num_attention_heads": 32,
    "num_key_value_heads": 32, "max_position_embeddings": 32768,
    "sliding_window": 4096})";

constexpr std::string_view kQwen2MoeDefaults = R"({
    "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632,
    "num_hidden_layers": 24, "num_attention_heads": 16,
    "num_key_value_heads": 16, "max_position_embeddings": 32768,
    "sliding_window": 4096, "n_routed_experts": 60,
    "num_experts_per_tok": 4, "moe_intermediate_size": 1408,
    "shared_expert_intermediate_size": 5632})";

constexpr std::string_view kQwen3Defaults = R"({
    "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
    "num_hidden_layers": 32, "num_attention_heads": 32,
    "num_key_value_heads": 32, "max_position_embeddings": 32768,
    "head_dim": 128, "sliding_window": 4096})";

constexpr std::string_view kQwen3MoeDefaults = R"({
    "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144,
    "num_hidden_layers": 24, "num_attention_heads": 32,
    "num_key_value_heads": 4, "max_position_embeddings": 32768,
    "sliding_window": 4096, "n_routed_experts": 128,
    "num_experts_per_tok": 8, "moe_intermediate_size": 768})";

constexpr std::string_view kQwen3VlMoeDefaults = R"({
    "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632,
    "num_hidden_layers": 24, "num_attention_heads": 16,
    "num_key_value_heads": 16, "max_position_embeddings": 128000,
    "n_routed_experts": 60, "num_experts_per_tok": 4,
    "moe_intermediate_size": 1408})";

// They are published as [inputs, outputs].
constexpr MoeNames kQwen3VlMoeNames[] = {
    {.router = "mlp.gate",
     .experts = {.gate = "mlp.experts.gate_up_proj",
                 .up = "mlp.experts.gate_up_proj",
                 .down = "mlp.experts.down_proj",
                 .weight = ""},
     .may_be_transposed = true},
};

int Window(Settings& config) {
  return config.Flag("use_sliding_window", false) ? WindowFromConfig(config)
                                                  : 0;
}

int WindowLayers(Settings& config) {
  return config.CountOrZero("max_window_layers", kMaxLayers, 28);
}

ModelSpec Dense(Settings& config, ModelSpec spec) {
  const int first = WindowLayers(config);
  AddWindows(config, Window(config), [&](int i) { return i >= first; }, spec);
  SetFfns(DenseFfn(config, spec.hidden), spec);
  return spec;
}

ModelSpec Qwen2(Settings& config) {
  ModelSpec spec = Dense(config, DecoderFromConfig(config));
  AddAttentionBiases(spec, /*output_too=*/false);
  return spec;
}

ModelSpec Qwen2Moe(Settings& config) {
  ModelSpec spec = DecoderFromConfig(config);
  if (config.Flag("qkv_bias", true)) {
    AddAttentionBiases(spec, /*output_too=*/false);
  }
  const int end = WindowLayers(config);
  AddWindows(
      config, Window(config), [&](int i) { return i % 2 == 0 && i < end; },
      spec);
  FfnSpec routed = RoutedFfn(config, spec.hidden, "moe_intermediate_size");
  AddGatedSharedExpert(
      spec.hidden, config.Count("shared_expert_intermediate_size", kMaxWidth),
      routed);
  SetQwenFfns(config, routed, spec);
  return spec;
}

ModelSpec Qwen3Attention(Settings& config,
                         const ConfigDefaults& defaults = {}) {
  ModelSpec spec = DecoderFromConfig(config, defaults);
  AddHeadNorms(spec);
  if (config.Flag("attention_bias", false)) {
    AddAttentionBiases(spec, /*output_too=*/true);
  }
  return spec;
}

ModelSpec Qwen3(Settings& config) {
  return Dense(config, Qwen3Attention(config));
}

ModelSpec Qwen3Moe(Settings& config) {
  ModelSpec spec = Qwen3Attention(config);
  AddWindows(Window(config), spec);
  SetQwenFfns(config, RoutedFfn(config, spec.hidden, "moe_intermediate_size"),
              spec);
  return spec;
}

// Its rope has three axes for images, which all hold the same position for
// text.
ModelSpec Qwen3VlMoe(Settings& config) {
  ModelSpec spec = Qwen3Attention(config, {.rope_theta = 5e5});
  SetQwenFfns(config, RoutedFfn(config, spec.hidden, "moe_intermediate_size"),
              spec, /*always_normalize=*/true);
  return spec;
}

ModelSpec Qwen2FromGguf(Settings& metadata) {
  ModelSpec spec = DecoderFromGguf(metadata, /*adjacent_pairs=*/false);
  SetFfnsFromGguf(metadata, spec);
  return spec;
}

// Early files have only the shared expert's width, which is that of all the
// chosen ones together.
ModelSpec Qwen2MoeFromGguf(Settings& metadata) {
  ModelSpec spec = DecoderFromGguf(metadata, /*adjacent_pairs=*/false);
  const int width = metadata.Count("feed_forward_length", kMaxWidth);
  FfnSpec ffn = RoutedFfnFromGguf(
      metadata, spec.hidden, {.normalize = false},
      width / metadata.Count("expert_used_count", kMaxExperts));
  AddGatedSharedExpert(
      spec.hidden,
      metadata.Count("expert_shared_feed_forward_length", kMaxWidth, width),
      ffn);
  SetFfns(ffn, spec);
  return spec;
}

ModelSpec Qwen3FromGguf(Settings& metadata) {
  ModelSpec spec = Qwen2FromGguf(metadata);
  AddHeadNorms(spec);
  return spec;
}

}  // namespace

constexpr Family kQwen2 = {
    .model_type = "qwen2",
    .config_defaults = kQwen2Defaults,
    .from_config = Qwen2,
    .gguf_architecture = "qwen2",
    .from_gguf = Qwen2FromGguf,
};

constexpr Family kQwen2Moe = {
    .model_type = "qwen2_moe",
    .config_defaults = kQwen2MoeDefaults,
    .from_config = Qwen2Moe,
    .gguf_architecture = "qwen2moe",
    .from_gguf = Qwen2MoeFromGguf,
};

constexpr Family kQwen3 = {
    .model_type = "qwen3",
    .config_defaults = kQwen3Defaults,
    .from_config = Qwen3,
    .gguf_architecture = "qwen3",
    .from_gguf = Qwen3FromGguf,
};

constexpr Family kQwen3Moe = {
    .model_type = "qwen3_moe",
    .config_defaults = kQwen3MoeDefaults,
    .from_config = Qwen3Moe,
    .gguf_architecture = "qwen3moe",
    .from_gguf = Qwen3FromGguf,
};

constexpr Family kQwen3VlMoe = {
    .model_type = "qwen3_vl_moe_text",
    .config_defaults = kQwen3VlMoeDefaults,
    .from_config = Qwen3VlMoe,
    .moe_names = kQwen3VlMoeNames,
    .gguf_architecture = "qwen3vlmoe",
    .from_gguf = Qwen3FromGguf,
};

}  // namespace amoeba
