// GLM-4.5, which routes as DeepSeek-V3 does.
#include "model/families/decoder.h"
#include "model/families/deepseek_ffn.h"
#include "model/families/family.h"
#include "model/families/ffn.h"

namespace amoeba {
namespace {

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = DecoderFromConfig(
      config, {.norm_epsilon = 1e-5, .kv_heads = 8, .rotated_share = 0.5});
  if (config.Flag("attention_bias", false)) {
    AddAttentionBiases(spec, /*output_too=*/false);
  }
  if (config.Flag("use_qk_norm", false)) AddHeadNorms(spec);
  SetDeepseekFfns(config,
                  {.scoring = "sigmoid",
                   .method = "noaux_tc",
                   .normalize = true,
                   .dense_layers = 1},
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
    .from_config = FromConfig,
    .gguf_architecture = "glm4moe",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
