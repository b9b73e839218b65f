// DeepSeek-V2, V3 and R1, which have latent attention, and the models that copy
// them: Kimi K2 and GLM-4.7-Flash.
#include <string_view>

#include "model/families/common/deepseek_ffn.h"
#include "model/families/common/ffn.h"
#include "model/families/common/latent_attention.h"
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

ModelSpec FromConfig(Settings& config, const DeepseekDefaults& defaults) {
  ModelSpec spec = LatentDecoderFromConfig(config);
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
  ModelSpec spec = LatentDecoderFromGguf(metadata);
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
