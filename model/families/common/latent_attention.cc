#include "model/families/common/latent_attention.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "model/families/common/decoder.h"
#include "model/families/common/rope.h"

namespace amoeba {
namespace {

struct Sizes {
  int heads;
  int query_rank;  // 0 if queries come straight from the input.
  int latent;
  // Of one head.
  int plain;
  int rotated;
  int value;
};

// The model's code gives these norms no epsilon from the config.
NormSpec InnerNorm(int width) {
  NormSpec norm = RmsNorm(width);
  norm.epsilon = 1e-6f;
  return norm;
}

// YaRN multiplies the whole of each query and key by `magnitude`.
void AddAttention(const Sizes& sizes, const RopeSpec& rope, double magnitude,
                  ModelSpec& spec) {
  const int hidden = spec.hidden;
  const int query_dim = sizes.plain + sizes.rotated;
  LatentAttentionSpec attention = {
      .score_scale =
          static_cast<float>(magnitude * magnitude / std::sqrt(query_dim)),
      .rope = rope,
      .norm = RmsNorm(hidden),
      .query = Linear(sizes.heads * query_dim,
                      sizes.query_rank > 0 ? sizes.query_rank : hidden),
      .latent = Linear(sizes.latent, hidden),
      .latent_norm = InnerNorm(sizes.latent),
      .rope_key = Linear(sizes.rotated, hidden),
      .output = Linear(hidden, sizes.heads * sizes.value),
  };
  if (sizes.query_rank > 0) {
    attention.query_down = Linear(sizes.query_rank, hidden);
    attention.query_norm = InnerNorm(sizes.query_rank);
  }
  attention.key_heads.assign(sizes.heads, Unplaced(sizes.latent, sizes.plain));
  attention.value_heads.assign(sizes.heads,
                               Unplaced(sizes.value, sizes.latent));
  for (LayerSpec& layer : spec.layers) layer.mixer = attention;
}

int Rotated(Settings& settings, std::string_view key) {
  const int rotated = settings.Count(key, kMaxHeadDim / 2);
  if (rotated % 2 != 0) {
    settings.Reject(key, absl::StrCat("is ", rotated, ", but must be even"));
  }
  return rotated;
}

}  // namespace

ModelSpec LatentDecoderFromConfig(Settings& config, bool shares_of_head) {
  if (config.Flag("attention_bias", false)) {
    config.Refuse("attention_bias", "latent attention with biases");
  }
  ModelSpec spec = FrameFromConfig(config);
  const int rotated = Rotated(config, "qk_rope_head_dim");
  const Sizes sizes = {
      .heads = config.Count("num_attention_heads", kMaxHeads),
      .query_rank = config.IsNull("q_lora_rank")
                        ? 0
                        : config.Count("q_lora_rank", kMaxWidth, 1536),
      .latent = config.Count("kv_lora_rank", kMaxHeadDim - rotated),
      .plain = config.Count("qk_nope_head_dim", kMaxHeadDim),
      .rotated = rotated,
      .value = config.Count("v_head_dim", kMaxHeadDim)};
  const int head = sizes.plain + rotated;
  RopeSpec rope = shares_of_head
                      ? RopeFromConfig(config, head,
                                       {.rotated_share = 1.0 * rotated / head},
                                       spec.max_positions)
                      : RopeFromConfig(config, rotated, {}, spec.max_positions);
  if (2 * std::ssize(rope.frequencies) != rotated)
    config.Reject("qk_rope_head_dim", "is not what the rope turns");
  rope.adjacent_pairs = config.Flag("rope_interleave", true);
  AddAttention(sizes, rope, MagnitudeFromConfig(config), spec);
  return spec;
}

ModelSpec LatentDecoderFromGguf(Settings& metadata) {
  ModelSpec spec = FrameFromGguf(metadata);
  const int rotated = Rotated(metadata, "rope.dimension_count");
  // Newer files give the latent sizes under the keys without this.
  const std::string suffix =
      metadata.IsSet("attention.key_length_mla") ? "_mla" : "";
  const std::string key = "attention.key_length" + suffix;
  const int plain = metadata.Count(key, kMaxHeadDim) - rotated;
  if (plain < 1) {
    metadata.Reject(
        key, absl::StrCat("must exceed the ", rotated, " rotated values"));
  }
  const Sizes sizes = {
      .heads = metadata.Count("attention.head_count", kMaxHeads),
      .query_rank = metadata.CountOrZero("attention.q_lora_rank", kMaxWidth),
      .latent = metadata.Count("attention.kv_lora_rank", kMaxHeadDim - rotated),
      .plain = std::max(plain, 1),
      .rotated = rotated,
      .value = metadata.Count("attention.value_length" + suffix, kMaxHeadDim)};
  RopeSpec rope = RopeFromGguf(metadata, rotated, spec.max_positions);
  rope.adjacent_pairs = true;

  // The converter writes a tenth of `mscale_all_dim`, and takes `mscale` to
  // equal that, which leaves the rotated values no amplitude of their own.
  double magnitude = 1;
  if (metadata.IsSet("rope.scaling.yarn_log_multiplier")) {
    magnitude = YarnAmplitude(
        metadata.Positive("rope.scaling.factor", 1),
        10 * metadata.Positive("rope.scaling.yarn_log_multiplier"));
    if (metadata.Positive("rope.scaling.yarn_attn_factor", 1) <= 1)
      rope.amplitude = 1;
  }
  AddAttention(sizes, rope, magnitude, spec);
  if (metadata.IsSet("attention.temperature_scale")) {
    const QueryTemperature temperature = {
        static_cast<float>(metadata.Positive("attention.temperature_scale")),
        metadata.Count(
            "attention.temperature_length", kMaxPositions,
            metadata.CountOrZero("rope.scaling.original_context_length",
                                 kMaxPositions))};
    for (LayerSpec& layer : spec.layers)
      LatentAttentionOf(layer).temperature = temperature;
  }
  return spec;
}

}  // namespace amoeba
