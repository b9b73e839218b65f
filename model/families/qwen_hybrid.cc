// Qwen3-Next, and the text models of Qwen3.5, dense and with experts. Most of
// their layers are Gated DeltaNet. The rope of Qwen3.5 has three axes for
// images, which all hold the same position for text.

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "model/families/common/decoder.h"
#include "model/families/common/ffn.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kMoeDefaults = R"({
    "vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40,
    "num_attention_heads": 16, "num_key_value_heads": 2,
    "max_position_embeddings": 32768, "head_dim": 256,
    "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_num_key_heads": 16,
    "linear_num_value_heads": 32, "n_routed_experts": 256,
    "num_experts_per_tok": 8, "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512})";

constexpr std::string_view kDenseDefaults = R"({
    "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288,
    "num_hidden_layers": 32, "num_attention_heads": 16,
    "num_key_value_heads": 4, "max_position_embeddings": 32768,
    "head_dim": 256, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_num_key_heads": 16,
    "linear_num_value_heads": 32})";

constexpr std::string_view kNextDefaults = R"({
    "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632,
    "num_hidden_layers": 48, "num_attention_heads": 16,
    "num_key_value_heads": 2, "max_position_embeddings": 32768,
    "head_dim": 256, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_num_key_heads": 16,
    "linear_num_value_heads": 32, "n_routed_experts": 512,
    "num_experts_per_tok": 10, "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512, "norm_topk_prob": true})";

struct DeltaNetKeys {
  std::string_view key_heads;
  std::string_view value_heads;
  std::string_view key_dim;
  std::string_view taps;
};

DeltaNetSpec DeltaNet(Settings& settings, const DeltaNetKeys& keys, int hidden,
                      int value_dim) {
  const int key_heads = settings.Count(keys.key_heads, kMaxHeads);
  const int heads = settings.Count(keys.value_heads, kMaxHeads);
  if (heads % key_heads != 0) {
    settings.Reject(keys.key_heads,
                    absl::StrCat("is ", key_heads, ", but must divide the ",
                                 heads, " value heads"));
  }
  const int key_dim = settings.Count(keys.key_dim, kMaxHeadDim);
  const int channels = 2 * key_heads * key_dim + heads * value_dim;
  return {
      .key_heads = key_heads,
      .value_heads = heads,
      .key_dim = key_dim,
      .value_dim = value_dim,
      .norm = RmsNorm(hidden),
      .mixed = Linear(channels, hidden),
      .convolution = Unplaced(channels, settings.Count(keys.taps, kMaxTaps)),
      .gate = Linear(heads * value_dim, hidden),
      .strength = Linear(heads, hidden),
      .time_step = Linear(heads, hidden, /*bias=*/true),
      .decay_rates = Unplaced(1, heads),
      .output_norm = RmsNorm(value_dim),
      .output = Linear(hidden, heads * value_dim),
  };
}

void AddGatesAndHeadNorms(ModelSpec& spec) {
  AddHeadNorms(spec);
  for (LayerSpec& layer : spec.layers) {
    AttentionOf(layer).gated = true;
    AttentionOf(layer).query.weights.shape.rows *= 2;
  }
}

int FullAttentionInterval(Settings& settings) {
  return settings.Count("full_attention_interval", kMaxLayers, 4);
}

// All norms but the last of a DeltaNet are stored less one, and the decay rates
// as logarithms. The GGUF converter undoes both.
void MarkStoredForms(ModelSpec& spec) {
  MarkNormsLessOne(spec);
  for (LayerSpec& layer : spec.layers) {
    if (auto* net = std::get_if<DeltaNetSpec>(&layer.mixer)) {
      net->norm.weight.transform = WeightRef::Transform::kPlusOne;
      net->decay_rates.transform = WeightRef::Transform::kNegatedExp;
    }
  }
}

ModelSpec MixersFromConfig(Settings& config) {
  ModelSpec spec = DecoderFromConfig(config, {.rotated_share = 0.25});
  AddGatesAndHeadNorms(spec);
  if (config.Flag("attention_bias", false)) {
    AddAttentionBiases(spec, /*output_too=*/true);
  }
  const DeltaNetSpec net =
      DeltaNet(config,
               {.key_heads = "linear_num_key_heads",
                .value_heads = "linear_num_value_heads",
                .key_dim = "linear_key_head_dim",
                .taps = "linear_conv_kernel_dim"},
               spec.hidden, config.Count("linear_value_head_dim", kMaxHeadDim));
  const int interval = FullAttentionInterval(config);
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    if (LayerIs(config, i, "linear_attention", (i + 1) % interval != 0)) {
      spec.layers[i].mixer = net;
    }
  }
  return spec;
}

FfnSpec FfnFromConfig(Settings& config, int hidden) {
  FfnSpec ffn = RoutedFfn(config, hidden, "moe_intermediate_size");
  AddGatedSharedExpert(
      hidden, config.Count("shared_expert_intermediate_size", kMaxWidth), ffn);
  return ffn;
}

ModelSpec MoeFromConfig(Settings& config) {
  ModelSpec spec = MixersFromConfig(config);
  SetFfns(FfnFromConfig(config, spec.hidden), spec);
  MarkStoredForms(spec);
  return spec;
}

ModelSpec DenseFromConfig(Settings& config) {
  ModelSpec spec = MixersFromConfig(config);
  SetFfns(DenseFfn(config, spec.hidden), spec);
  MarkStoredForms(spec);
  return spec;
}

ModelSpec NextFromConfig(Settings& config) {
  ModelSpec spec = MixersFromConfig(config);
  SetQwenFfns(config, FfnFromConfig(config, spec.hidden), spec);
  MarkStoredForms(spec);
  return spec;
}

// The converter reorders the value heads of Qwen3.5, but not of Qwen3-Next.
template <bool kTiledHeads>
ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = DecoderFromGguf(metadata, /*adjacent_pairs=*/false);
  AddGatesAndHeadNorms(spec);
  constexpr DeltaNetKeys kKeys = {.key_heads = "ssm.group_count",
                                  .value_heads = "ssm.time_step_rank",
                                  .key_dim = "ssm.state_size",
                                  .taps = "ssm.conv_kernel"};
  const int heads = metadata.Count(kKeys.value_heads, kMaxHeads);
  const int values = metadata.Count("ssm.inner_size", heads * kMaxHeadDim);
  DeltaNetSpec net =
      DeltaNet(metadata, kKeys, spec.hidden, CeilDiv(values, heads));
  net.tiled_heads = kTiledHeads;
  const std::vector<int64_t> listed =
      metadata.Ints("attention.recurrent_layers");
  const int interval = FullAttentionInterval(metadata);
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    if (i < std::ssize(listed) ? listed[i] != 0 : (i + 1) % interval != 0) {
      spec.layers[i].mixer = net;
    }
  }
  if (!metadata.IsSet("expert_count")) {
    SetFfnsFromGguf(metadata, spec);
    return spec;
  }
  FfnSpec ffn = RoutedFfnFromGguf(metadata, spec.hidden);
  AddGatedSharedExpert(
      spec.hidden,
      metadata.Count("expert_shared_feed_forward_length", kMaxWidth), ffn);
  SetFfns(ffn, spec);
  return spec;
}

}  // namespace

constexpr Family kQwen35Moe = {
    .model_type = "qwen3_5_moe_text",
    .config_defaults = kMoeDefaults,
    .from_config = MoeFromConfig,
    .gguf_architecture = "qwen35moe",
    .from_gguf = FromGguf<true>,
};

constexpr Family kQwen35 = {
    .model_type = "qwen3_5_text",
    .config_defaults = kDenseDefaults,
    .from_config = DenseFromConfig,
    .gguf_architecture = "qwen35",
    .from_gguf = FromGguf<true>,
};

constexpr Family kQwen3Next = {
    .model_type = "qwen3_next",
    .config_defaults = kNextDefaults,
    .from_config = NextFromConfig,
    .gguf_architecture = "qwen3next",
    .from_gguf = FromGguf<false>,
};

}  // namespace amoeba
