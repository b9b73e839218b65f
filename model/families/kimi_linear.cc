// Kimi Linear. Most layers have delta attention, and the others latent
// attention without a rope.

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/families/common/decoder.h"
#include "model/families/common/deepseek_ffn.h"
#include "model/families/common/ffn.h"
#include "model/families/common/latent_attention.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 163840, "hidden_size": 2304, "intermediate_size": 9216,
    "num_hidden_layers": 27, "num_attention_heads": 32,
    "max_position_embeddings": 1048576, "rms_norm_eps": 1e-05,
    "q_lora_rank": null, "kv_lora_rank": 512, "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64, "v_head_dim": 128, "n_routed_experts": 256,
    "num_experts_per_tok": 8, "moe_intermediate_size": 1024,
    "n_shared_experts": 1, "topk_group": 1, "norm_topk_prob": true,
    "linear_head_dim": 128, "linear_num_heads": 32, "linear_conv_kernel_dim": 4,
    "eos_token_id": 163586})";

constexpr std::pair<const char*, const char*> kKeyAliases[] = {
    {"model_max_length", "max_position_embeddings"},
    {"moe_renormalize", "norm_topk_prob"},
    {"moe_router_activation_func", "scoring_func"},
    {"num_expert_group", "n_group"},
    {"num_experts", "num_local_experts"},
    {"num_experts_per_token", "num_experts_per_tok"},
    {"num_shared_experts", "n_shared_experts"},
};

constexpr MoeNames kMoeNames[] = {
    {.router = "block_sparse_moe.gate",
     .experts = {.gate = "block_sparse_moe.experts.#.w1",
                 .up = "block_sparse_moe.experts.#.w3",
                 .down = "block_sparse_moe.experts.#.w2"},
     .choice_bias = "block_sparse_moe.gate.e_score_correction_bias",
     .shared = "block_sparse_moe.shared_experts.",
     .dense = "block_sparse_moe."},
};

KimiDeltaSpec Delta(int hidden, int heads, int head_dim, int taps) {
  const int width = heads * head_dim;
  KimiDeltaSpec net = {.heads = heads,
                       .head_dim = head_dim,
                       .norm = RmsNorm(hidden),
                       .strength = Linear(heads, hidden),
                       .time_step_down = Linear(head_dim, hidden),
                       .time_step = Linear(width, head_dim, /*bias=*/true),
                       .gate_down = Linear(head_dim, hidden),
                       .gate = Linear(width, head_dim),
                       .decay_rates = Unplaced(1, heads),
                       .output_norm = RmsNorm(head_dim),
                       .output = Linear(hidden, width)};
  net.projections.fill(Linear(width, hidden));
  net.convolutions.fill(Unplaced(width, taps));
  return net;
}

void SetMixers(const KimiDeltaSpec& net,
               absl::FunctionRef<bool(int layer)> is_linear, ModelSpec& spec) {
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    LatentAttentionOf(spec.layers[i]).rope = {};
    if (is_linear(i)) spec.layers[i].mixer = net;
  }
}

ModelSpec FromConfig(Settings& config) {
  if (!config.Flag("mla_use_nope", true))
    config.Refuse("mla_use_nope", "a rope in Kimi Linear");
  ModelSpec spec = LatentDecoderFromConfig(config);
  const auto count = [&](const std::string& published, const char* key,
                         int max) {
    const std::string own = "linear_attn_config." + published;
    return config.Count(config.Has(own) ? own : key, max);
  };
  const int heads = count("num_heads", "linear_num_heads", kMaxHeads);
  const int head_dim = count("head_dim", "linear_head_dim", kMaxHeadDim);
  KimiDeltaSpec net = Delta(
      spec.hidden, heads, head_dim,
      count("short_conv_kernel_size", "linear_conv_kernel_dim", kMaxTaps));
  net.decay_rates.transform = WeightRef::Transform::kNegatedExp;
  const std::vector<int64_t> listed =
      config.Ints("linear_attn_config.kda_layers");  // Counted from 1.
  SetMixers(
      net,
      [&](int i) {
        return LayerIs(config, i, "linear_attention",
                       listed.empty() ? i == 0 || i % 4 != 0
                                      : std::ranges::count(listed, i + 1) > 0);
      },
      spec);
  SetDeepseekFfns(config,
                  {.scoring = "sigmoid",
                   .method = "noaux_tc",
                   .scale = 2.446,
                   .dense_layers = 1},
                  spec);
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = LatentDecoderFromGguf(metadata);
  const int heads = metadata.Count("attention.head_count", kMaxHeads);
  const int head_dim = metadata.Count("kda.head_dim", kMaxHeadDim);
  SetMixers(
      Delta(spec.hidden, heads, head_dim,
            metadata.Count("ssm.conv_kernel", kMaxTaps)),
      [&](int i) {
        return metadata.Item("attention.head_count_kv", i, 1) == 0;
      },
      spec);
  SetFfnsFromGguf(metadata, spec, {.sigmoid = true});
  return spec;
}

}  // namespace

constexpr Family kKimiLinear = {
    .model_type = "kimi_linear",
    .config_defaults = kDefaults,
    .key_aliases = kKeyAliases,
    .from_config = FromConfig,
    .moe_names = kMoeNames,
    .gguf_architecture = "kimi-linear",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
