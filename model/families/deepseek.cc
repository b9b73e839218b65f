// deepseek-moe-16b, which has Llama's attention.
#include "model/families/common/decoder.h"
#include "model/families/common/deepseek_ffn.h"
#include "model/families/common/ffn.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = DecoderFromConfig(config);
  if (config.Flag("attention_bias", false)) {
    AddAttentionBiases(spec, /*output_too=*/true);
  }
  SetDeepseekFfns(config, {}, spec);
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = DecoderFromGguf(metadata, /*adjacent_pairs=*/true);
  SetFfnsFromGguf(metadata, spec, {.normalize = false});
  return spec;
}

}  // namespace

constexpr Family kDeepseek = {
    .model_type = "deepseek",
    .from_config = FromConfig,
    .gguf_architecture = "deepseek",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
