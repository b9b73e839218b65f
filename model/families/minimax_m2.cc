// MiniMax-M2, which routes by sigmoids and has no shared expert.

#include <string_view>

#include "model/families/common/decoder.h"
#include "model/families/common/ffn.h"
#include "model/families/common/parts.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 200064, "hidden_size": 3072, "intermediate_size": 1536,
    "num_hidden_layers": 62, "num_attention_heads": 48,
    "num_key_value_heads": 8, "head_dim": 128,
    "max_position_embeddings": 196608, "n_routed_experts": 256,
    "num_experts_per_tok": 8, "eos_token_id": 200020})";

constexpr MoeNames kMoeNames[] = {
    {.router = "block_sparse_moe.gate",
     .experts = {.gate = "block_sparse_moe.experts.#.w1",
                 .up = "block_sparse_moe.experts.#.w3",
                 .down = "block_sparse_moe.experts.#.w2"},
     .choice_bias = "block_sparse_moe.e_score_correction_bias"},
    {.router = "mlp.gate",
     .experts = {.gate = "mlp.experts.gate_up_proj",
                 .up = "mlp.experts.gate_up_proj",
                 .down = "mlp.experts.down_proj",
                 .weight = ""},
     .choice_bias = "mlp.e_score_correction_bias"},
};

ModelSpec FromConfig(Settings& config) {
  // The published configs have only this key for their partial rope.
  const int head_dim = config.Count("head_dim", kMaxHeadDim);
  const double rotated = config.Count("rotary_dim", head_dim, head_dim);
  ModelSpec spec = DecoderFromConfig(
      config, {.rope_theta = 5e6, .rotated_share = rotated / head_dim});
  AddNormsAcrossHeads(spec);
  FfnSpec ffn = RoutedFfn(config, spec.hidden);
  ffn.routing.sigmoid = true;
  ffn.choice_bias = Unplaced(1, static_cast<int>(ffn.experts.size()));
  SetFfns(ffn, spec);
  return spec;
}

ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = DecoderFromGguf(metadata, /*adjacent_pairs=*/false);
  AddNormsAcrossHeads(spec);
  SetFfnsFromGguf(metadata, spec, {.sigmoid = true});
  return spec;
}

}  // namespace

constexpr Family kMiniMaxM2 = {
    .model_type = "minimax_m2",
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .moe_names = kMoeNames,
    .gguf_architecture = "minimax-m2",
    .from_gguf = FromGguf,
};

}  // namespace amoeba
