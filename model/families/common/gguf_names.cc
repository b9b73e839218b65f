#include <algorithm>
#include <string>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "model/families/common/decoder_names.h"
#include "model/families/common/parts.h"
#include "model/families/common/predictor.h"

namespace amoeba {
namespace {

constexpr ExpertNames kExpertNames[] = {
    {.gate = "ffn_gate_exps", .up = "ffn_up_exps", .down = "ffn_down_exps"},
    {.gate = "ffn_gate_up_exps",
     .up = "ffn_gate_up_exps",
     .down = "ffn_down_exps"},
    {.gate = "ffn_gate.#", .up = "ffn_up.#", .down = "ffn_down.#"},
};

void PlaceMixer(const Placer& layer, AttentionSpec& attention) {
  constexpr AttentionNames kNames = {.norm = "attn_norm",
                                     .query = "attn_q",
                                     .key = "attn_k",
                                     .value = "attn_v",
                                     .output = "attn_output",
                                     .query_norm = "attn_q_norm",
                                     .key_norm = "attn_k_norm",
                                     .fused = "attn_qkv"};
  for (const auto& [name, linear] :
       {std::pair(kNames.query, &attention.query),
        std::pair(kNames.key, &attention.key),
        std::pair(kNames.value, &attention.value),
        std::pair(kNames.output, &attention.output)}) {
    if (layer.Has(absl::StrCat(name, ".bias"))) AddBias(*linear);
  }
  if (!attention.query_norm && layer.Has("attn_q_norm.weight")) {
    attention.query_norm = attention.key_norm = RmsNorm(attention.head_dim);
  }
  layer.Attention(kNames, attention);
  layer.Table("attn_sinks.weight", attention.sinks);
  layer.Linear("attn_gate", attention.head_gate);
  if (!attention.indexer) return;
  layer.Linear("indexer.q_proj", attention.indexer->query);
  layer.Linear("indexer.k_proj", attention.indexer->key);
  layer.Norm("indexer.q_norm", attention.indexer->query_norm);
  layer.Norm("indexer.k_norm", attention.indexer->key_norm);
}

void PlaceMixer(const Placer& layer, LatentAttentionSpec& attention) {
  layer.LatentAttention({.norm = "attn_norm",
                         .query = "attn_q",
                         .query_down = "attn_q_a",
                         .query_norm = "attn_q_a_norm",
                         .query_up = "attn_q_b",
                         .latent = "attn_kv_a_mqa",
                         .latent_norm = "attn_kv_a_norm",
                         .heads = "attn_kv_b",
                         .key_heads = "attn_k_b",
                         .value_heads = "attn_v_b",
                         .output = "attn_output"},
                        attention);
  if (attention.chosen_keys == 0) return;
  if (!attention.indexer) return layer.Ignore("indexer.");
  layer.Linear("indexer.attn_q_b", attention.indexer->query);
  layer.Linear("indexer.attn_k", attention.indexer->key);
  layer.Norm("indexer.k_norm", attention.indexer->key_norm);
  layer.Linear("indexer.proj", attention.indexer->weights);
}

void PlaceMixer(const Placer& layer, KimiDeltaSpec& net) {
  layer.Norm("attn_norm", net.norm);
  for (int i = 0; const std::string part : {"q", "k", "v"}) {
    layer.Linear("attn_" + part, net.projections[i]);
    layer.Table("ssm_conv1d_" + part + ".weight", net.convolutions[i++]);
  }
  layer.Linear("ssm_beta", net.strength);
  layer.Linear("ssm_f_a", net.time_step_down);
  layer.Matrix("ssm_f_b.weight", net.time_step.weights);
  layer.Table("ssm_dt.bias", net.time_step.bias);
  layer.Linear("ssm_g_a", net.gate_down);
  layer.Linear("ssm_g_b", net.gate);
  layer.Table("ssm_a", net.decay_rates);
  layer.Norm("ssm_norm", net.output_norm);
  layer.Linear("attn_output", net.output);
}

void PlaceMixer(const Placer& layer, DeltaNetSpec& net) {
  layer.Norm("attn_norm", net.norm);
  // Only Qwen3-Next groups its rows, and only its first files have `ssm_in`.
  if (!net.tiled_heads && layer.Has("ssm_in.weight")) {
    layer.MixedAndGate("ssm_in", net);
  } else if (layer.Has("attn_qkv_gate.weight")) {
    layer.Joined("attn_qkv_gate", net.mixed.weights, net.gate.weights);
  } else {
    layer.Linear("attn_qkv", net.mixed);
    layer.Linear("attn_gate", net.gate);
  }
  if (!net.tiled_heads) {
    layer.StrengthAndTimeStep("ssm_ba", net);
  } else if (layer.Has("ssm_beta_alpha.weight")) {
    layer.Joined("ssm_beta_alpha", net.strength.weights, net.time_step.weights);
  } else {
    layer.Linear("ssm_beta", net.strength);
    layer.Matrix("ssm_alpha.weight", net.time_step.weights);
  }
  layer.Table("ssm_conv1d.weight", net.convolution);
  layer.Table("ssm_dt.bias", net.time_step.bias);
  layer.Table("ssm_a", net.decay_rates);
  layer.Norm("ssm_norm", net.output_norm);
  layer.Linear("ssm_out", net.output);
}

void PlaceLayer(const Placer& place, LayerSpec& layer) {
  std::visit(
      [&](auto& mixer) {
        // The families of the other mixers place their own.
        if constexpr (requires { PlaceMixer(place, mixer); })
          PlaceMixer(place, mixer);
      },
      layer.mixer);
  place.Norm(place.Has("post_attention_norm.weight") ? "post_attention_norm"
                                                     : "ffn_norm",
             layer.ffn.norm);
  PlaceGgufFfn(place, layer.ffn);
}

}  // namespace

void PlaceGgufAttention(const Placer& layer, AttentionSpec& attention) {
  PlaceMixer(layer, attention);
}

void PlaceGgufFfn(const Placer& layer, FfnSpec& ffn) {
  if (!ffn.router) {
    ExpertSpec& dense = ffn.shared ? *ffn.shared : ffn.experts.front();
    if (layer.Has("ffn_up.bias")) AddBiases(dense);
    layer.Experts({.gate = "ffn_gate", .up = "ffn_up", .down = "ffn_down"},
                  {&dense, 1});
    return;
  }
  layer.Linear("ffn_gate_inp", ffn.router);
  if (layer.Has("exp_probs_b.bias")) {
    ffn.choice_bias = Unplaced(1, ffn.router->outputs());
    layer.Table("exp_probs_b.bias", ffn.choice_bias);
  }
  const auto* stored = std::ranges::find_if(
      kExpertNames,
      [&](const ExpertNames& names) { return layer.HasExperts(names); });
  layer.Experts(stored != std::end(kExpertNames) ? *stored : kExpertNames[0],
                ffn.experts);
  if (!ffn.shared) return;
  layer.Experts({.gate = "ffn_gate_shexp",
                 .up = "ffn_up_shexp",
                 .down = "ffn_down_shexp"},
                {&*ffn.shared, 1});
  layer.Linear("ffn_gate_inp_shexp", ffn.shared_gate);
}

void PlaceGgufPredictor(const Placer& place, const Family& family,
                        ModelSpec& spec) {
  const bool usual =
      family.place_gguf == nullptr && family.place_gguf_layer == nullptr;
  const Placer in = place.Under("blk.", static_cast<int>(spec.layers.size()));
  if (LayerSpec* layer = OutlinePredictor(
          in.Under("nextn."), {"enorm", "hnorm", "eh_proj", "shared_head_norm"},
          usual, spec))
    PlaceLayer(in, *layer);
}

void PlaceGgufDecoder(const Placer& place, int prediction_layers,
                      ModelSpec& spec, LayerPlacer own_layers) {
  if (place.Has("output.bias")) spec.head_bias = Unplaced(1, spec.vocab_size);
  place.Vocabulary("token_embd.weight", "output.weight", spec);
  place.Norm("output_norm", spec.final_norm);
  int index = 0;
  for (LayerSpec& layer : spec.layers) {
    (own_layers != nullptr ? own_layers : PlaceLayer)(
        place.Under("blk.", index++), layer);
  }
  for (int i = 0; i < prediction_layers; ++i) {
    place.Under("blk.", index + i).Ignore("");
  }
}

}  // namespace amoeba
