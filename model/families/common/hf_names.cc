#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "model/families/common/decoder_names.h"
#include "model/families/common/predictor.h"

namespace amoeba {
namespace {

constexpr MoeNames kUsualMoeNames[] = {
    {.router = "mlp.gate",
     .experts = {.gate = "mlp.experts.#.gate_proj",
                 .up = "mlp.experts.#.up_proj",
                 .down = "mlp.experts.#.down_proj"}},
    // As transformers holds most families in memory, and can save them.
    {.router = "mlp.gate",
     .experts = {.gate = "mlp.experts.gate_up_proj",
                 .up = "mlp.experts.gate_up_proj",
                 .down = "mlp.experts.down_proj",
                 .weight = ""}},
};

void PlaceMixer(const Placer& layer, AttentionSpec& attention) {
  layer.Attention({.norm = "input_layernorm",
                   .query = "self_attn.q_proj",
                   .key = "self_attn.k_proj",
                   .value = "self_attn.v_proj",
                   .output = "self_attn.o_proj",
                   .query_norm = "self_attn.q_norm",
                   .key_norm = "self_attn.k_norm"},
                  attention);
  const Placer place = layer.Under("self_attn.");
  place.Table(
      place.Has("attention_sink_bias") ? "attention_sink_bias" : "sinks",
      attention.sinks);
  place.Linear("g_proj", attention.head_gate);
  if (!attention.indexer) return;
  const Placer index =
      place.Under(place.Has("indexer.q_proj.weight") ? "indexer." : "index_");
  index.Linear("q_proj", attention.indexer->query);
  index.Linear("k_proj", attention.indexer->key);
  index.Norm("q_norm", attention.indexer->query_norm);
  index.Norm("k_norm", attention.indexer->key_norm);
}

void PlaceMixer(const Placer& layer, LatentAttentionSpec& attention) {
  layer.LatentAttention({.norm = "input_layernorm",
                         .query = "self_attn.q_proj",
                         .query_down = "self_attn.q_a_proj",
                         .query_norm = "self_attn.q_a_layernorm",
                         .query_up = "self_attn.q_b_proj",
                         .latent = "self_attn.kv_a_proj_with_mqa",
                         .latent_norm = "self_attn.kv_a_layernorm",
                         .heads = "self_attn.kv_b_proj",
                         .output = "self_attn.o_proj"},
                        attention);
  if (attention.chosen_keys == 0) return;
  const Placer index = layer.Under("self_attn.indexer.");
  if (!attention.indexer) return index.Ignore("");
  index.Linear("wq_b", attention.indexer->query);
  index.Linear("wk", attention.indexer->key);
  index.Norm("k_norm", attention.indexer->key_norm);
  index.Linear("weights_proj", attention.indexer->weights);
}

void PlaceMixer(const Placer& layer, KimiDeltaSpec& net) {
  layer.Norm("input_layernorm", net.norm);
  const Placer place = layer.Under("self_attn.");
  for (int i = 0; const std::string part : {"q", "k", "v"}) {
    place.Linear(part + "_proj", net.projections[i]);
    place.Table(part + "_conv1d.weight", net.convolutions[i++]);
  }
  place.Linear("b_proj", net.strength);
  place.Linear("f_a_proj", net.time_step_down);
  place.Matrix("f_b_proj.weight", net.time_step.weights);
  place.Table("dt_bias", net.time_step.bias);
  place.Linear("g_a_proj", net.gate_down);
  place.Linear("g_b_proj", net.gate);
  place.Table("A_log", net.decay_rates);
  place.Norm("o_norm", net.output_norm);
  place.Linear("o_proj", net.output);
}

void PlaceMixer(const Placer& layer, DeltaNetSpec& net) {
  layer.Norm("input_layernorm", net.norm);
  const Placer place = layer.Under("linear_attn.");
  if (place.Has("in_proj_qkvz.weight")) {
    place.MixedAndGate("in_proj_qkvz", net);
    place.StrengthAndTimeStep("in_proj_ba", net);
  } else {
    place.Linear("in_proj_qkv", net.mixed);
    place.Linear("in_proj_z", net.gate);
    place.Linear("in_proj_b", net.strength);
    place.Matrix("in_proj_a.weight", net.time_step.weights);
  }
  place.Table("conv1d.weight", net.convolution);
  place.Table("dt_bias", net.time_step.bias);
  place.Table("A_log", net.decay_rates);
  place.Norm("norm", net.output_norm);
  place.Linear("out_proj", net.output);
}

// The names that `layer` has, or else those to report as missing.
const MoeNames& StoredNames(const Placer& layer,
                            std::span<const MoeNames> own) {
  for (const auto choices : {own, std::span<const MoeNames>(kUsualMoeNames)}) {
    for (const MoeNames& names : choices) {
      if (layer.HasExperts(names.experts)) return names;
    }
  }
  return own.empty() ? kUsualMoeNames[0] : own.front();
}

void PlaceMlp(const Placer& mlp, ExpertSpec& expert) {
  const bool fused = mlp.Has("gate_up_proj.weight");
  mlp.Experts({.gate = fused ? "gate_up_proj" : "gate_proj",
               .up = fused ? "gate_up_proj" : "up_proj",
               .down = "down_proj"},
              {&expert, 1});
}

void PlaceFfn(const Placer& layer, std::span<const MoeNames> moe_names,
              FfnSpec& ffn) {
  layer.Norm("post_attention_layernorm", ffn.norm);
  const MoeNames& names = StoredNames(layer, moe_names);
  if (!ffn.router) {
    PlaceMlp(
        layer.Under(layer.Has("mlp.down_proj.weight") ? "mlp." : names.dense),
        ffn.shared ? *ffn.shared : ffn.experts.front());
    return;
  }
  layer.Linear(names.router, ffn.router);
  ExpertNames experts = names.experts;
  if (names.may_be_transposed) {
    experts.transposed = layer.AreTransposed(experts, ffn.experts.front());
  }
  layer.Experts(experts, ffn.experts);
  layer.Table(names.choice_bias, ffn.choice_bias);
  if (!ffn.shared) return;
  // Only Qwen's has a gate.
  PlaceMlp(layer.Under(ffn.shared_gate ? "mlp.shared_expert." : names.shared),
           *ffn.shared);
  layer.Linear("mlp.shared_expert_gate", ffn.shared_gate);
}

void PlaceLayer(const Placer& place, std::span<const MoeNames> moe_names,
                LayerSpec& layer) {
  std::visit(
      [&](auto& mixer) {
        // The families of the other mixers place their own.
        if constexpr (requires { PlaceMixer(place, mixer); })
          PlaceMixer(place, mixer);
      },
      layer.mixer);
  PlaceFfn(place, moe_names, layer.ffn);
}

// A model that also takes images keeps its decoder under one of the later ones.
std::string FindRoot(const Placer& place) {
  for (const std::string root :
       {"model.", "model.language_model.", "model.text_model.",
        "language_model.model."}) {
    if (place.Has(root + "norm.weight")) return root;
  }
  return "model.";
}

}  // namespace

void PlaceHfAttention(const Placer& layer, AttentionSpec& attention) {
  PlaceMixer(layer, attention);
}

void PlaceHfPredictor(const Placer& place, const Family& family,
                      ModelSpec& spec) {
  const bool usual =
      family.place_hf == nullptr && family.place_hf_layer == nullptr;
  // Qwen's lies apart, and DeepSeek's follows the other layers.
  const bool apart = place.Has("mtp.fc.weight");
  const Placer in = apart ? place.Under("mtp.")
                          : place.Under(FindRoot(place) + "layers.",
                                        static_cast<int>(spec.layers.size()));
  const PredictorNames names =
      apart ? PredictorNames{"pre_fc_norm_embedding", "pre_fc_norm_hidden",
                             "fc", "norm"}
            : PredictorNames{"enorm", "hnorm", "eh_proj", "shared_head.norm"};
  if (LayerSpec* layer = OutlinePredictor(in, names, usual, spec))
    PlaceLayer(apart ? in.Under("layers.0.") : in, family.moe_names, *layer);
}

void PlaceHfDecoder(const Placer& place, const Family& family,
                    int prediction_layers, ModelSpec& spec) {
  const std::string root = FindRoot(place);
  place.Vocabulary(root + "embed_tokens.weight",
                   root.starts_with("model.") ? "lm_head.weight"
                                              : "language_model.lm_head.weight",
                   spec);
  place.Norm(root + "norm", spec.final_norm);
  place.Under(root + "norm.").CheckAllTaken();

  const Placer layers = place.Under(root + "layers.");
  constexpr std::string_view kFrequencies = "self_attn.rotary_emb.inv_freq";
  int index = 0;
  for (LayerSpec& layer : spec.layers) {
    const Placer in = layers.Under("", index++);
    family.place_hf_layer != nullptr ? family.place_hf_layer(in, layer)
                                     : PlaceLayer(in, family.moe_names, layer);
    // Old checkpoints store these, but transformers computes its own.
    if (in.Has(kFrequencies)) in.Ignore(kFrequencies);
  }
  for (int i = 0; i < prediction_layers; ++i) {
    layers.Under("", index + i).Ignore("");
  }
  layers.CheckAllTaken();
}

}  // namespace amoeba
