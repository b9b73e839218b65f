#include "model/families/t5.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "model/families/common/encoder_decoder.h"
#include "model/families/common/parts.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 32128, "d_model": 512, "d_kv": 64, "d_ff": 2048,
    "num_layers": 6, "num_heads": 8, "eos_token_id": 1})";

constexpr int kUsualPositions = 512;
constexpr int kUsualReach = 128;
constexpr int kMaxReach = 4096;

// The names of the settings that both formats have.
struct Keys {
  std::string_view hidden;
  std::string_view encoder_layers;
  std::string_view decoder_layers;
  std::string_view heads;
  std::string_view head_dim;
  std::string_view width;
  std::string_view buckets;
  std::string_view max_positions;
  std::string_view norm_epsilon;
};

// Half of the buckets hold one distance each, and the rest grow geometrically
// up to `reach`. The borders are those that transformers gets in floats.
int Bucket(int distance, int buckets, int reach) {
  const int exact = buckets / 2;
  if (distance < exact) return distance;
  const auto log = [](double x) { return static_cast<float>(std::log(x)); };
  const float part =
      log(static_cast<float>(distance) / static_cast<float>(exact)) /
      log(static_cast<double>(reach) / exact);
  return std::min(
      buckets - 1,
      exact + static_cast<int>(part * static_cast<float>(buckets - exact)));
}

void AddPositionBias(int buckets, int reach, ModelSpec& spec) {
  std::vector<int32_t> both_ways;
  std::vector<int32_t> backwards;
  for (int offset = -reach; offset <= reach; ++offset) {
    const int half = buckets / 2;
    both_ways.push_back((offset > 0 ? half : 0) +
                        Bucket(std::abs(offset), half, reach));
    backwards.push_back(Bucket(std::max(-offset, 0), buckets, reach));
  }
  for (LayerSpec& layer : spec.layers) {
    AttentionSpec& attention = AttentionOf(layer);
    attention.position_bias = {
        .table = Unplaced(buckets, attention.heads),
        .buckets = layer.cross_attention ? backwards : both_ways};
  }
}

ModelSpec ReadOutline(Settings& settings, const Keys& keys, int reach) {
  ModelSpec spec;
  spec.hidden = settings.Count(keys.hidden, kMaxWidth);
  spec.max_positions =
      settings.Count(keys.max_positions, kMaxPositions, kUsualPositions);
  spec.norm_epsilon =
      static_cast<float>(settings.Positive(keys.norm_epsilon, 1e-6));

  const int heads = settings.Count(keys.heads, kMaxHeads);
  AttentionSpec attention = PlainAttention(
      spec.hidden, heads, heads, settings.Count(keys.head_dim, kMaxHeadDim));
  attention.score_scale = 1;
  const int encoder_layers =
      settings.Count(keys.encoder_layers, kMaxLayers / 2);
  spec.layers.assign(
      encoder_layers +
          settings.Count(keys.decoder_layers, kMaxLayers / 2, encoder_layers),
      {.mixer = attention,
       .ffn = UngatedFfn(spec.hidden, settings.Count(keys.width, kMaxWidth))});
  AddEncoder(encoder_layers, RmsNorm(spec.hidden), spec);

  const int buckets = settings.Count(keys.buckets, 2 * reach - 1, 32);
  if (buckets < 4) {
    settings.Reject(keys.buckets,
                    absl::StrCat("is ", buckets, ", but must be 4 or more"));
  } else {
    AddPositionBias(buckets, reach, spec);
  }
  return spec;
}

void AddGate(FfnSpec& ffn) {
  ffn.experts.front().gate = ffn.experts.front().up;
}

// Layers after a stack's first share its table, unless they have their own.
void PlacePositionBias(const Placer& place, std::string_view name,
                       std::span<LayerSpec> stack, int index) {
  WeightRef& table = AttentionOf(stack[index]).position_bias->table;
  if (index == 0 || place.Has(name)) {
    place.Table(name, table);
  } else {
    table = AttentionOf(stack.front()).position_bias->table;
  }
}

void PlaceHfStack(const Placer& place, std::string_view ffn_module,
                  std::span<LayerSpec> stack, NormSpec& final_norm) {
  for (int i = 0; i < std::ssize(stack); ++i) {
    LayerSpec& layer = stack[i];
    const Placer block = place.Under("block.", i);
    const Placer self = block.Under("layer.", 0);
    self.Attention({"layer_norm", "SelfAttention.q", "SelfAttention.k",
                    "SelfAttention.v", "SelfAttention.o"},
                   AttentionOf(layer));
    PlacePositionBias(self, "SelfAttention.relative_attention_bias.weight",
                      stack, i);
    if (layer.cross_attention) {
      const Placer cross = block.Under("layer.", 1);
      cross.Attention({"layer_norm", "EncDecAttention.q", "EncDecAttention.k",
                       "EncDecAttention.v", "EncDecAttention.o"},
                      *layer.cross_attention);
      // The first checkpoints store one, which was never used.
      cross.Ignore("EncDecAttention.relative_attention_bias.");
    }

    FfnSpec& ffn = layer.ffn;
    const Placer last = block.Under("layer.", layer.cross_attention ? 2 : 1);
    last.Norm("layer_norm", ffn.norm);
    const Placer module = last.Under(ffn_module);
    if (ffn.router) {
      module.Linear("router.classifier", ffn.router);
      module.Experts(
          {.up = "experts.expert_#.wi", .down = "experts.expert_#.wo"},
          ffn.experts);
    } else {
      module.Experts({.gate = "wi_0",
                      .up = ffn.experts.front().has_gate() ? "wi_1" : "wi",
                      .down = "wo"},
                     ffn.experts);
    }
  }
  place.Norm("final_layer_norm", final_norm);
  place.Under("final_layer_norm.").CheckAllTaken();
  place.Under("block.").CheckAllTaken();
}

void PlaceGgufStack(const Placer& place, std::span<LayerSpec> stack,
                    NormSpec& final_norm) {
  for (int i = 0; i < std::ssize(stack); ++i) {
    LayerSpec& layer = stack[i];
    const Placer block = place.Under("blk.", i);
    const AttentionNames names = {"attn_norm", "attn_q", "attn_k", "attn_v",
                                  "attn_o"};
    block.Attention(names, AttentionOf(layer));
    PlacePositionBias(block, "attn_rel_b.weight", stack, i);
    if (layer.cross_attention) {
      block.Under("cross_").Attention(names, *layer.cross_attention);
      block.Ignore("cross_attn_rel_b.");
    }
    // The metadata does not tell T5 1.1 from the first T5.
    if (block.Has("ffn_gate.weight")) {
      AddGate(layer.ffn);
      layer.ffn.activation = {Activation::kGelu};
    }
    block.Norm("ffn_norm", layer.ffn.norm);
    block.Experts({"ffn_gate", "ffn_up", "ffn_down"}, layer.ffn.experts);
  }
  place.Norm("output_norm", final_norm);
}

ModelSpec FromConfig(Settings& config) {
  const std::string kind = config.Name("feed_forward_proj", "relu");
  ModelSpec spec = T5FromConfig(
      config,
      kind == "gated-gelu" ? "gelu_new" : absl::StripPrefix(kind, "gated-"));
  if (config.Flag("is_gated_act", kind.starts_with("gated-"))) {
    for (LayerSpec& layer : spec.layers) AddGate(layer.ffn);
  }
  return spec;
}

void PlaceHf(const Placer& place, ModelSpec& spec) {
  PlaceT5(place, "DenseReluDense.", spec);
}

// The format has no word on scaling the logits, and llama.cpp never does.
ModelSpec FromGguf(Settings& metadata) {
  return ReadOutline(metadata,
                     {.hidden = "embedding_length",
                      .encoder_layers = "block_count",
                      .decoder_layers = "decoder_block_count",
                      .heads = "attention.head_count",
                      .head_dim = "attention.key_length",
                      .width = "feed_forward_length",
                      .buckets = "attention.relative_buckets_count",
                      .max_positions = "context_length",
                      .norm_epsilon = "attention.layer_norm_rms_epsilon"},
                     kUsualReach);
}

void PlaceGguf(const Placer& place, ModelSpec& spec) {
  place.Vocabulary("token_embd.weight", "output.weight", spec);
  PlaceGgufStack(place.Under("enc."), EncoderLayers(spec),
                 spec.encoder->final_norm);
  PlaceGgufStack(place.Under("dec."), DecoderLayers(spec), spec.final_norm);
}

}  // namespace

ModelSpec T5FromConfig(Settings& config, std::string_view default_activation) {
  ModelSpec spec = ReadOutline(
      config,
      {.hidden = "d_model",
       .encoder_layers = "num_layers",
       .decoder_layers = "num_decoder_layers",
       .heads = "num_heads",
       .head_dim = "d_kv",
       .width = "d_ff",
       .buckets = "relative_attention_num_buckets",
       .max_positions = "n_positions",
       .norm_epsilon = "layer_norm_epsilon"},
      config.Count("relative_attention_max_distance", kMaxReach, kUsualReach));
  const Activation activation =
      ReadActivation(config, "dense_act_fn", default_activation);
  for (LayerSpec& layer : spec.layers) layer.ffn.activation = activation;
  AddVocabulary(config, /*default_start_token=*/0, spec);
  // transformers 5 calls every T5's head tied, and saves this key instead.
  if (config.Flag("scale_decoder_outputs", !spec.head)) {
    spec.logit_scale = static_cast<float>(1 / std::sqrt(spec.hidden));
  }
  return spec;
}

void PlaceT5(const Placer& place, std::string_view ffn_module,
             ModelSpec& spec) {
  PlaceSharedVocabulary(place, "", spec);
  PlaceHfStack(place.Under("encoder."), ffn_module, EncoderLayers(spec),
               spec.encoder->final_norm);
  PlaceHfStack(place.Under("decoder."), ffn_module, DecoderLayers(spec),
               spec.final_norm);
}

constexpr Family kT5 = {
    .model_type = "t5",
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .place_hf = PlaceHf,
    .gguf_architecture = "t5",
    .from_gguf = FromGguf,
    .place_gguf = PlaceGguf,
};

}  // namespace amoeba
