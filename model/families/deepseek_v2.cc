// DeepSeek-V2, V3 and R1, which have latent attention, and the models that copy
// them: Kimi K2 and GLM-4.7-Flash.
#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "model/families/common/decoder.h"
#include "model/families/common/deepseek_ffn.h"
#include "model/families/common/ffn.h"
#include "model/families/common/rope.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kV2Defaults = R"({
    "vocab_size": 102400, "hidden_size": 4096, "intermediate_size": 11008,
    "num_hidden_layers": 32, "num_attention_heads": 32,
    "max_position_embeddings": 2048, "kv_lora_rank": 512,
    "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
    "n_routed_experts": 64, "moe_intermediate_size": 1407,
    "n_shared_experts": 2, "eos_token_id": 2})";

constexpr std::string_view kV3Defaults = R"({
    "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
    "num_hidden_layers": 61, "num_attention_heads": 128,
    "max_position_embeddings": 4096, "kv_lora_rank": 512,
    "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
    "n_routed_experts": 256, "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048, "n_shared_experts": 1, "n_group": 8,
    "topk_group": 4, "norm_topk_prob": true, "num_mtp_layers": 1,
    "eos_token_id": 1})";

constexpr std::string_view kV3Aliases[] = {"kimi_k2"};

constexpr std::string_view kGlmDefaults = R"({
    "vocab_size": 154880, "hidden_size": 2048, "intermediate_size": 10240,
    "num_hidden_layers": 47, "num_attention_heads": 20,
    "max_position_embeddings": 202752, "rms_norm_eps": 1e-5,
    "kv_lora_rank": 512, "q_lora_rank": 768, "qk_nope_head_dim": 192,
    "qk_rope_head_dim": 64, "v_head_dim": 256, "n_routed_experts": 64,
    "num_experts_per_tok": 4, "moe_intermediate_size": 1536,
    "n_shared_experts": 1, "topk_group": 1, "norm_topk_prob": true,
    "num_mtp_layers": 1, "eos_token_id": 1})";

struct Sizes {
  int heads;
  int query_rank;  // 0 if queries come straight from the input.
  int latent;
  // Of one head.
  int plain;
  int rotated;
  int value;
};

// The model's code gives these norms no epsilon from the config.
NormSpec InnerNorm(int width) {
  NormSpec norm = RmsNorm(width);
  norm.epsilon = 1e-6f;
  return norm;
}

// YaRN multiplies the whole of each query and key by `magnitude`.
void AddAttention(const Sizes& sizes, const RopeSpec& rope, double magnitude,
                  ModelSpec& spec) {
  const int hidden = spec.hidden;
  const int query_dim = sizes.plain + sizes.rotated;
  LatentAttentionSpec attention = {
      .score_scale =
          static_cast<float>(magnitude * magnitude / std::sqrt(query_dim)),
      .rope = rope,
      .norm = RmsNorm(hidden),
      .query = Linear(sizes.heads * query_dim,
                      sizes.query_rank > 0 ? sizes.query_rank : hidden),
      .latent = Linear(sizes.latent, hidden),
      .latent_norm = InnerNorm(sizes.latent),
      .rope_key = Linear(sizes.rotated, hidden),
      .output = Linear(hidden, sizes.heads * sizes.value),
  };
  if (sizes.query_rank > 0) {
    attention.query_down = Linear(sizes.query_rank, hidden);
    attention.query_norm = InnerNorm(sizes.query_rank);
  }
  attention.key_heads.assign(sizes.heads, Unplaced(sizes.latent, sizes.plain));
  attention.value_heads.assign(sizes.heads,
                               Unplaced(sizes.value, sizes.latent));
  for (LayerSpec& layer : spec.layers) layer.mixer = attention;
}

int Rotated(Settings& settings, std::string_view key) {
  const int rotated = settings.Count(key, kMaxHeadDim / 2);
  if (rotated % 2 != 0) {
    settings.Reject(key, absl::StrCat("is ", rotated, ", but must be even"));
  }
  return rotated;
}

ModelSpec FromConfig(Settings& config, const DeepseekDefaults& defaults) {
  if (config.Flag("attention_bias", false)) {
    config.Refuse("attention_bias", "latent attention with biases");
  }
  ModelSpec spec = FrameFromConfig(config);
  const int rotated = Rotated(config, "qk_rope_head_dim");
  const Sizes sizes = {
      .heads = config.Count("num_attention_heads", kMaxHeads),
      .query_rank = config.IsNull("q_lora_rank")
                        ? 0
                        : config.Count("q_lora_rank", kMaxWidth, 1536),
      .latent = config.Count("kv_lora_rank", kMaxHeadDim - rotated),
      .plain = config.Count("qk_nope_head_dim", kMaxHeadDim),
      .rotated = rotated,
      .value = config.Count("v_head_dim", kMaxHeadDim)};
  RopeSpec rope = RopeFromConfig(config, rotated, {}, spec.max_positions);
  rope.adjacent_pairs = config.Flag("rope_interleave", true);
  AddAttention(sizes, rope, MagnitudeFromConfig(config), spec);
  SetDeepseekFfns(config, defaults, spec);
  return spec;
}

ModelSpec V2FromConfig(Settings& config) { return FromConfig(config, {}); }

ModelSpec V3FromConfig(Settings& config) {
  return FromConfig(config, {.scoring = "sigmoid",
                             .method = "noaux_tc",
                             .scale = 2.5,
                             .dense_layers = 3});
}

ModelSpec GlmFromConfig(Settings& config) {
  return FromConfig(config, {.scoring = "sigmoid",
                             .method = "noaux_tc",
                             .scale = 1.8,
                             .dense_layers = 1});
}

ModelSpec FromGguf(Settings& metadata) {
  if (metadata.IsSet("attention.temperature_scale")) {
    metadata.Refuse("attention.temperature_scale",
                    "scaling queries by their position");
  }
  ModelSpec spec = FrameFromGguf(metadata);
  const int rotated = Rotated(metadata, "rope.dimension_count");
  // Newer files give the latent sizes under the keys without this.
  const std::string suffix =
      metadata.IsSet("attention.key_length_mla") ? "_mla" : "";
  const std::string key = "attention.key_length" + suffix;
  const int plain = metadata.Count(key, kMaxHeadDim) - rotated;
  if (plain < 1) {
    metadata.Reject(
        key, absl::StrCat("must exceed the ", rotated, " rotated values"));
  }
  const Sizes sizes = {
      .heads = metadata.Count("attention.head_count", kMaxHeads),
      .query_rank = metadata.CountOrZero("attention.q_lora_rank", kMaxWidth),
      .latent = metadata.Count("attention.kv_lora_rank", kMaxHeadDim - rotated),
      .plain = std::max(plain, 1),
      .rotated = rotated,
      .value = metadata.Count("attention.value_length" + suffix, kMaxHeadDim)};
  RopeSpec rope = RopeFromGguf(metadata, rotated, spec.max_positions);
  rope.adjacent_pairs = true;

  // The converter writes a tenth of `mscale_all_dim`, and takes `mscale` to
  // equal that, which leaves the rotated values no amplitude of their own.
  double magnitude = 1;
  if (metadata.IsSet("rope.scaling.yarn_log_multiplier")) {
    magnitude = YarnAmplitude(
        metadata.Positive("rope.scaling.factor", 1),
        10 * metadata.Positive("rope.scaling.yarn_log_multiplier"));
    if (metadata.Positive("rope.scaling.yarn_attn_factor", 1) <= 1)
      rope.amplitude = 1;
  }
  AddAttention(sizes, rope, magnitude, spec);
  SetFfnsFromGguf(metadata, spec, {.normalize = false});
  return spec;
}

}  // namespace

constexpr Family kDeepseekV2 = {
    .model_type = "deepseek_v2",
    .config_defaults = kV2Defaults,
    .from_config = V2FromConfig,
    .gguf_architecture = "deepseek2",
    .from_gguf = FromGguf,
};

constexpr Family kDeepseekV3 = {
    .model_type = "deepseek_v3",
    .aliases = kV3Aliases,
    .config_defaults = kV3Defaults,
    .from_config = V3FromConfig,
};

constexpr Family kGlm4MoeLite = {
    .model_type = "glm4_moe_lite",
    .config_defaults = kGlmDefaults,
    .from_config = GlmFromConfig,
};

}  // namespace amoeba
