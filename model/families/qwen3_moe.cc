#include <algorithm>
#include <cstdint>
#include <vector>

#include "model/families/decoder.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr MoeNames kMoeNames[] = {
    {.router = "mlp.gate.weight",
     .gate = "mlp.experts.#.gate_proj.weight",
     .up = "mlp.experts.#.up_proj.weight",
     .down = "mlp.experts.#.down_proj.weight"},
    kFusedMoeNames,
};

ModelSpec WithHeadNorms(ModelSpec spec) {
  for (LayerSpec& layer : spec.layers) {
    std::get<AttentionSpec>(layer.mixer).query_norm =
        std::get<AttentionSpec>(layer.mixer).key_norm = NormSpec{
            Unplaced(1, std::get<AttentionSpec>(layer.mixer).head_dim)};
  }
  return spec;
}

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = WithHeadNorms(DecoderFromConfig(config, {.kv_heads = 4}));
  const int window = config.Flag("use_sliding_window", false)
                         ? WindowFromConfig(config, 4096)
                         : 0;
  FfnSpec routed = RoutedFfn(
      config, spec.hidden,
      {.experts = config.Has("num_local_experts") ? "num_local_experts"
                                                  : "num_experts",
       .width = "moe_intermediate_size"});
  routed.routing.normalize = config.Flag("norm_topk_prob", false);
  const int sparse_step = config.Count("decoder_sparse_step", kMaxLayers, 1);
  const std::vector<int64_t> dense_layers = config.Ints("mlp_only_layers");
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    const bool dense =
        (i + 1) % sparse_step != 0 || std::ranges::count(dense_layers, i) > 0;
    std::get<AttentionSpec>(spec.layers[i].mixer).window = window;
    spec.layers[i].ffn =
        dense ? DenseFfn(config, spec.hidden, "intermediate_size") : routed;
  }
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  return WithHeadNorms(DecoderFromGguf(metadata, /*adjacent_pairs=*/false));
}

}  // namespace

constexpr Family kQwen3Moe = {
    .model_type = "qwen3_moe",
    .from_config = FromConfig,
    .moe_names = kMoeNames,
    .gguf_architecture = "qwen3moe",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
