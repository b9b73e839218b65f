#include <string_view>

#include "model/families/common/decoder.h"
#include "model/families/common/ffn.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
    "num_hidden_layers": 32, "num_attention_heads": 32,
    "num_key_value_heads": 8, "max_position_embeddings": 131072,
    "n_routed_experts": 8, "num_experts_per_tok": 2, "eos_token_id": 2})";

constexpr MoeNames kMoeNames[] = {
    {.router = "block_sparse_moe.gate",
     .experts = {.gate = "block_sparse_moe.experts.#.w1",
                 .up = "block_sparse_moe.experts.#.w3",
                 .down = "block_sparse_moe.experts.#.w2"}},
};

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec =
      DecoderFromConfig(config, {.rope_theta = 1e6, .norm_epsilon = 1e-5});
  AddWindows(WindowFromConfig(config), spec);
  SetFfns(RoutedFfn(config, spec.hidden), spec);
  return spec;
}

}  // namespace

constexpr Family kMixtral = {
    .model_type = "mixtral",
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .moe_names = kMoeNames,
};

}  // namespace amoeba
