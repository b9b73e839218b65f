#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "model/families/common/encoder_decoder.h"
#include "model/families/common/parts.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 128112, "d_model": 1024, "encoder_layers": 12,
    "encoder_ffn_dim": 4096, "encoder_attention_heads": 16,
    "decoder_layers": 12, "decoder_ffn_dim": 4096,
    "decoder_attention_heads": 16, "num_experts": 128, "eos_token_id": 2})";

std::optional<CapacitySpec> ReadCapacity(Settings& config) {
  const double fraction = config.Number("moe_eval_capacity_token_fraction", 1);
  // No token chooses an expert twice, so there is then room for all.
  if (fraction >= 1) return std::nullopt;
  CapacitySpec capacity = {
      .by_score = config.Flag("batch_prioritized_routing", false),
      .normalize_before_skipping =
          config.Flag("normalize_router_prob_before_dropping", false)};
  if (fraction > 0) {
    capacity.fraction = fraction;
  } else {
    capacity.tokens = config.Count("expert_capacity", kMaxPositions, 64);
  }
  return capacity;
}

FfnSpec Routed(Settings& config, FfnSpec ffn) {
  AddRouter(config, ffn);
  ffn.experts_per_token = 2;
  if (ffn.experts.size() < 2) config.Reject("num_experts", "must be 2 or more");
  if (config.Name("second_expert_policy", "all") != "all") {
    config.Refuse("second_expert_policy", "a random choice of experts");
  }
  // Training dropped this share of the experts' outputs without making up for
  // it.
  const double dropped = config.Number("moe_token_dropout", 0.2);
  if (!(dropped >= 0 && dropped <= 1)) {
    config.Reject("moe_token_dropout",
                  absl::StrCat("is ", dropped, ", but must be from 0 to 1"));
  }
  ffn.routing.scale = static_cast<float>(1 - dropped);
  return ffn;
}

// Appends the layers of the "encoder" or the "decoder".
void AddStack(Settings& config, std::string_view name, ModelSpec& spec) {
  const auto key = [&](std::string_view what) {
    return absl::StrCat(name, "_", what);
  };
  const int heads = config.Count(key("attention_heads"), kMaxHeads);
  if (spec.hidden % heads != 0 || spec.hidden / heads > kMaxHeadDim) {
    config.Reject(
        key("attention_heads"),
        absl::StrCat("is ", heads,
                     ", but must divide d_model into heads of at most ",
                     kMaxHeadDim, " values"));
  }
  AttentionSpec attention =
      PlainAttention(spec.hidden, heads, heads, spec.hidden / heads);
  attention.norm = LayerNorm(spec.hidden);
  for (LinearSpec* linear : {&attention.query, &attention.key, &attention.value,
                             &attention.output}) {
    AddBias(*linear);
  }

  FfnSpec dense =
      UngatedFfn(spec.hidden, config.Count(key("ffn_dim"), kMaxWidth));
  dense.norm = LayerNorm(spec.hidden);
  dense.activation = ReadActivation(config, "activation_function", "relu");
  AddBiases(dense.experts.front());

  const int layers = config.Count(key("layers"), kMaxLayers / 2);
  const int step = config.CountOrZero(key("sparse_step"), kMaxLayers, 4);
  for (int i = 1; i <= layers; ++i) {
    spec.layers.push_back(
        {.mixer = attention,
         .ffn = step > 0 && i % step == 0 ? Routed(config, dense) : dense});
  }
}

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec;
  spec.hidden = config.Count("d_model", kMaxWidth);
  if (spec.hidden % 2 != 0 || spec.hidden < 4) {
    config.Reject("d_model", absl::StrCat("is ", spec.hidden,
                                          ", but must be even, and 4 or more"));
  }
  spec.max_positions =
      config.Count("max_position_embeddings", kMaxPositions, 1024);
  spec.norm_epsilon = 1e-5F;
  if (config.Flag("scale_embedding", true)) {
    spec.embedding_scale = static_cast<float>(std::sqrt(spec.hidden));
  }
  spec.sinusoid_offset =
      config.CountOrZero("pad_token_id", kMaxVocabSize, 1) + 1;

  AddStack(config, "encoder", spec);
  // The decoder's tokens come one at a time, so its experts always have room.
  for (LayerSpec& layer : spec.layers) {
    if (layer.ffn.router) layer.ffn.capacity = ReadCapacity(config);
  }
  const auto encoder_layers = static_cast<int>(spec.layers.size());
  AddStack(config, "decoder", spec);
  AddEncoder(encoder_layers, LayerNorm(spec.hidden), spec);
  AddVocabulary(config, /*default_start_token=*/2, spec);
  return spec;
}

void PlaceAttention(const Placer& place, AttentionSpec& attention) {
  place.Attention({"_layer_norm", ".q_proj", ".k_proj", ".v_proj", ".out_proj"},
                  attention);
}

void PlaceStack(const Placer& place, std::span<LayerSpec> stack,
                NormSpec& final_norm) {
  for (int i = 0; i < std::ssize(stack); ++i) {
    LayerSpec& layer = stack[i];
    const Placer block = place.Under("layers.", i);
    PlaceAttention(block.Under("self_attn"), AttentionOf(layer));
    if (layer.cross_attention) {
      PlaceAttention(block.Under("cross_attention"), *layer.cross_attention);
    }
    FfnSpec& ffn = layer.ffn;
    block.Norm("ff_layer_norm", ffn.norm);
    block.Linear("ffn.router.classifier", ffn.router);
    block.Experts(ffn.router ? ExpertNames{.up = "ffn.experts.expert_#.fc1",
                                           .down = "ffn.experts.expert_#.fc2"}
                             : ExpertNames{.up = "ffn.fc1", .down = "ffn.fc2"},
                  ffn.experts);
  }
  place.Norm("layer_norm", final_norm);
  place.Under("layers.").CheckAllTaken();
}

void PlaceHf(const Placer& place, ModelSpec& spec) {
  // A checkpoint that was saved without its head has no "model." either.
  const std::string_view root =
      place.Has("encoder.layer_norm.weight") ? "" : "model.";
  const Placer model = place.Under(root);
  PlaceSharedVocabulary(place, root, spec);
  PlaceStack(model.Under("encoder."), EncoderLayers(spec),
             spec.encoder->final_norm);
  PlaceStack(model.Under("decoder."), DecoderLayers(spec), spec.final_norm);
}

}  // namespace

constexpr Family kNllbMoe = {
    .model_type = "nllb-moe",
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .place_hf = PlaceHf,
};

}  // namespace amoeba
