#include "model/families/decoder.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr MoeNames kMoeNames[] = {
    {.router = "block_sparse_moe.gate.weight",
     .gate = "block_sparse_moe.experts.#.w1.weight",
     .up = "block_sparse_moe.experts.#.w3.weight",
     .down = "block_sparse_moe.experts.#.w2.weight"},
    kFusedMoeNames,
};

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = DecoderFromConfig(
      config, {.rope_theta = 1e6, .norm_epsilon = 1e-5, .kv_heads = 8});
  const FfnSpec ffn = RoutedFfn(config, spec.hidden);
  const int window = WindowFromConfig(config, 0);
  for (LayerSpec& layer : spec.layers) {
    std::get<AttentionSpec>(layer.mixer).window = window;
    layer.ffn = ffn;
  }
  return spec;
}

}  // namespace

constexpr Family kMixtral = {
    .model_type = "mixtral",
    .from_config = FromConfig,
    .moe_names = kMoeNames,
};

}  // namespace amoeba
