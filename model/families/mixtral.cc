#include "model/families/decoder.h"
#include "model/families/family.h"
#include "model/families/ffn.h"

namespace amoeba {
namespace {

constexpr MoeNames kMoeNames[] = {
    {.router = "block_sparse_moe.gate",
     .experts = {.gate = "block_sparse_moe.experts.#.w1",
                 .up = "block_sparse_moe.experts.#.w3",
                 .down = "block_sparse_moe.experts.#.w2"}},
};

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = DecoderFromConfig(
      config, {.rope_theta = 1e6, .norm_epsilon = 1e-5, .kv_heads = 8});
  AddWindows(
      config, WindowFromConfig(config, 0), [](int) { return true; }, spec);
  SetFfns(RoutedFfn(config, spec.hidden), spec);
  return spec;
}

}  // namespace

constexpr Family kMixtral = {
    .model_type = "mixtral",
    .from_config = FromConfig,
    .moe_names = kMoeNames,
};

}  // namespace amoeba
