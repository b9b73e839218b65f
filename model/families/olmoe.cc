#include <string_view>

#include "model/families/common/decoder.h"
#include "model/families/common/ffn.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 50304, "hidden_size": 2048, "intermediate_size": 2048,
    "num_hidden_layers": 16, "num_attention_heads": 16,
    "max_position_embeddings": 4096, "n_routed_experts": 64,
    "num_experts_per_tok": 8, "eos_token_id": 50279})";

ModelSpec FromConfig(Settings& config) {
  if (config.Has("clip_qkv")) {
    config.Refuse("clip_qkv", "clipping queries, keys and values");
  }
  ModelSpec spec = DecoderFromConfig(config, {.norm_epsilon = 1e-5});
  AddNormsAcrossHeads(spec);
  if (config.Flag("attention_bias", false)) {
    AddAttentionBiases(spec, /*output_too=*/true);
  }
  FfnSpec ffn = RoutedFfn(config, spec.hidden);
  ffn.routing.normalize = config.Flag("norm_topk_prob", false);
  SetFfns(ffn, spec);
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = DecoderFromGguf(metadata, /*adjacent_pairs=*/false);
  AddNormsAcrossHeads(spec);
  SetFfnsFromGguf(metadata, spec, {.normalize = false});
  return spec;
}

}  // namespace

constexpr Family kOlmoe = {
    .model_type = "olmoe",
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .gguf_architecture = "olmoe",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
