// GLM-4.5, which routes as DeepSeek-V3 does.
#include <string_view>

#include "model/families/common/decoder.h"
#include "model/families/common/deepseek_ffn.h"
#include "model/families/common/ffn.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 10944,
    "num_hidden_layers": 46, "num_attention_heads": 96,
    "num_key_value_heads": 8, "max_position_embeddings": 131072,
    "n_routed_experts": 128, "num_experts_per_tok": 8,
    "moe_intermediate_size": 1408, "n_shared_experts": 1, "topk_group": 1,
    "norm_topk_prob": true, "num_mtp_layers": 1})";

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec =
      DecoderFromConfig(config, {.norm_epsilon = 1e-5, .rotated_share = 0.5});
  if (config.Flag("attention_bias", false)) {
    AddAttentionBiases(spec, /*output_too=*/false);
  }
  if (config.Flag("use_qk_norm", false)) AddHeadNorms(spec);
  SetDeepseekFfns(
      config, {.scoring = "sigmoid", .method = "noaux_tc", .dense_layers = 1},
      spec);
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = DecoderFromGguf(metadata, /*adjacent_pairs=*/false);
  SetFfnsFromGguf(metadata, spec, {.sigmoid = true, .normalize = false});
  return spec;
}

}  // namespace

constexpr Family kGlm4Moe = {
    .model_type = "glm4_moe",
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .gguf_architecture = "glm4moe",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
