#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "model/families/common/decoder_names.h"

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
  layer.Table("self_attn.sinks", attention.sinks);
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

void PlaceFfn(const Placer& layer, std::span<const MoeNames> moe_names,
              FfnSpec& ffn) {
  constexpr ExpertNames kMlp = {
      .gate = "gate_proj", .up = "up_proj", .down = "down_proj"};
  layer.Norm("post_attention_layernorm", ffn.norm);
  const Placer mlp = layer.Under("mlp.");
  if (!ffn.router) {
    mlp.Experts(kMlp, {ffn.shared ? &*ffn.shared : ffn.experts.data(), 1});
    return;
  }
  const MoeNames& names = StoredNames(layer, moe_names);
  layer.Linear(names.router, ffn.router);
  ExpertNames experts = names.experts;
  if (names.may_be_transposed) {
    experts.transposed = layer.AreTransposed(experts, ffn.experts.front());
  }
  layer.Experts(experts, ffn.experts);
  layer.Table(names.choice_bias, ffn.choice_bias);
  if (!ffn.shared) return;
  // The first is Qwen's name, and the second DeepSeek's.
  mlp.Under(ffn.shared_gate ? "shared_expert." : "shared_experts.")
      .Experts(kMlp, {&*ffn.shared, 1});
  mlp.Linear("shared_expert_gate", ffn.shared_gate);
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

void PlaceHfDecoder(const Placer& place, std::span<const MoeNames> moe_names,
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
    std::visit([&](auto& mixer) { PlaceMixer(in, mixer); }, layer.mixer);
    PlaceFfn(in, moe_names, layer.ffn);
    // Old checkpoints store these, but transformers computes its own.
    if (in.Has(kFrequencies)) in.Ignore(kFrequencies);
  }
  for (int i = 0; i < prediction_layers; ++i) {
    layers.Under("", index + i).Ignore("");
  }
  layers.CheckAllTaken();
}

}  // namespace amoeba
