// Nemotron-H and Nemotron 3. Each block of a checkpoint is Mamba-2, attention
// without a rope, or an FFN without a gate. A layer here is one of the first
// two, with any FFN that follows it.

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "model/families/common/decoder.h"
#include "model/families/common/decoder_names.h"
#include "model/families/common/ffn.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 21504,
    "num_hidden_layers": 1, "num_attention_heads": 32, "num_key_value_heads": 8,
    "head_dim": 128, "max_position_embeddings": 4096, "rms_norm_eps": 1e-05,
    "ssm_state_size": 128, "mamba_num_heads": 128, "mamba_head_dim": 64,
    "n_groups": 8, "conv_kernel": 4, "n_routed_experts": 8,
    "num_experts_per_tok": 2, "moe_intermediate_size": 7688,
    "moe_shared_expert_intermediate_size": 7688, "topk_group": 1,
    "eos_token_id": 2})";

constexpr std::pair<const char*, const char*> kKeyAliases[] = {
    {"attention_head_dim", "head_dim"},
    {"layer_norm_epsilon", "rms_norm_eps"},
    {"layer_types", "layers_block_type"},
    {"mamba_conv_bias", "use_conv_bias"},
    {"mamba_d_conv", "conv_kernel"},
    {"mamba_n_groups", "n_groups"},
};

// Each with its letter in a pattern.
constexpr std::pair<std::string_view, char> kBlockKinds[] = {
    {"linear_attention", 'M'}, {"mamba", 'M'}, {"full_attention", '*'},
    {"attention", '*'},        {"moe", 'E'},   {"mlp", '-'}};

struct MambaKeys {
  std::string_view groups;
  std::string_view heads;
  std::string_view key_dim;
  std::string_view taps;
};

MambaSpec Mamba(Settings& settings, const MambaKeys& keys, int hidden,
                int value_dim) {
  const int groups = settings.Count(keys.groups, kMaxHeads);
  const int heads = settings.Count(keys.heads, kMaxHeads);
  const int key_dim = settings.Count(keys.key_dim, kMaxHeadDim);
  if (heads % groups != 0)
    settings.Reject(
        keys.groups,
        absl::StrCat("is ", groups, ", but must divide the ", heads, " heads"));
  const int width = heads * value_dim;
  const int channels = width + 2 * groups * key_dim;
  return {
      .groups = groups,
      .heads = heads,
      .key_dim = key_dim,
      .value_dim = value_dim,
      .norm = RmsNorm(hidden),
      .gate = Linear(width, hidden),
      .mixed = Linear(channels, hidden),
      .time_step = Linear(heads, hidden, /*bias=*/true),
      .convolution = Unplaced(channels, settings.Count(keys.taps, kMaxTaps)),
      .convolution_bias = Unplaced(1, channels),
      .decay_rates = Unplaced(1, heads),
      .skips = Unplaced(1, heads),
      .output_scales = Unplaced(1, width),
      .output = Linear(hidden, width)};
}

ExpertSpec Mlp(int inputs, int width) {
  return {.up = Unplaced(width, inputs), .down = Unplaced(inputs, width)};
}

FfnSpec Dense(int hidden, int width) {
  return {.norm = RmsNorm(hidden),
          .activation = {Activation::kSquaredRelu},
          .shared = Mlp(hidden, width)};
}

FfnSpec Routed(Settings& settings, std::string_view shared_key, FfnSpec ffn) {
  const MatrixShape up = ffn.experts.front().up.shape;
  const int latent = settings.CountOrZero("moe_latent_size", up.cols);
  ffn.activation = {Activation::kSquaredRelu};
  std::ranges::fill(ffn.experts, Mlp(latent > 0 ? latent : up.cols, up.rows));
  ffn.shared = Mlp(up.cols, settings.Count(shared_key, kMaxWidth));
  if (latent > 0) {
    ffn.latent_down = Linear(latent, up.cols);
    ffn.latent_up = Linear(up.cols, latent);
  }
  return ffn;
}

void AddFfn(Settings& settings, std::string_view key, FfnSpec ffn,
            ModelSpec& spec) {
  if (spec.layers.empty() || !spec.layers.back().ffn.absent()) {
    settings.Refuse(key, "an FFN that follows no mixer");
    spec.layers.emplace_back();
  }
  spec.layers.back().ffn = std::move(ffn);
}

// Dense FFNs can be offloaded if there are no others.
void OffloadIfDense(ModelSpec& spec) {
  if (std::ranges::any_of(spec.layers, [](const LayerSpec& layer) {
        return layer.ffn.router.has_value();
      }))
    return;
  for (LayerSpec& layer : spec.layers) {
    if (layer.ffn.shared)
      layer.ffn.experts = {*std::exchange(layer.ffn.shared, std::nullopt)};
  }
}

std::string PatternOf(Settings& config) {
  std::string pattern;
  for (std::string key;
       config.Has(key = absl::StrCat("layers_block_type.", pattern.size()));) {
    const auto* kind = std::ranges::find(
        kBlockKinds, config.Name(key), [](const auto& it) { return it.first; });
    pattern += kind != std::end(kBlockKinds) ? kind->second : '?';
  }
  if (pattern.empty())
    pattern = config.Has("hybrid_override_pattern")
                  ? config.Text("hybrid_override_pattern")
                  : "ME*-";
  if (!pattern.empty() && pattern.size() <= kMaxLayers &&
      pattern.find_first_not_of("ME*-") == std::string::npos)
    return pattern;
  config.Reject("layers_block_type",
                absl::StrCat("or hybrid_override_pattern must list 1 to ",
                             kMaxLayers, " blocks of known kinds"));
  return "*";
}

FfnSpec RoutedFromConfig(Settings& config, int hidden) {
  FfnSpec ffn = RoutedFfn(config, hidden, "moe_intermediate_size");
  AddBiasedSigmoids(ffn);
  ffn.routing.normalize = config.Flag("norm_topk_prob", true);
  ffn.routing.scale =
      static_cast<float>(config.Positive("routed_scaling_factor", 1));
  AddGroups(config, "n_group", "topk_group", ffn);
  return Routed(config, "moe_shared_expert_intermediate_size", std::move(ffn));
}

// As in NVIDIA's own code, `time_step_min` serves only to initialise.
ModelSpec FromConfig(Settings& config) {
  ExpectName(config, "mlp_hidden_act", "relu2");
  ExpectName(config, "mamba_hidden_act", "silu");
  for (const char* key : {"use_bias", "mlp_bias"}) {
    if (config.Flag(key, false))
      config.Refuse(key, "projections with biases in Nemotron-H");
  }
  if (config.IsSet("time_step_limit.0"))
    config.Refuse("time_step_limit", "a least time step");
  ModelSpec spec = BareFrameFromConfig(config);
  MambaSpec mamba = Mamba(
      config, {"n_groups", "mamba_num_heads", "ssm_state_size", "conv_kernel"},
      spec.hidden, config.Count("mamba_head_dim", kMaxHeadDim));
  mamba.decay_rates.transform = WeightRef::Transform::kNegatedExp;
  if (!config.Flag("use_conv_bias", true)) mamba.convolution_bias.reset();
  const int heads = config.Count("num_attention_heads", kMaxHeads);
  const int head_dim = config.Count("head_dim", kMaxHeadDim);
  const AttentionSpec attention = CheckedAttention(
      config, "num_key_value_heads", spec.hidden, heads,
      config.Count("num_key_value_heads", kMaxHeads, heads), head_dim);
  spec.layers.clear();
  for (const char kind : PatternOf(config)) {
    if (kind == 'M' || kind == '*') {
      spec.layers.push_back(
          {kind == 'M' ? MixerSpec(mamba) : MixerSpec(attention)});
    } else {
      AddFfn(config, "layers_block_type",
             kind == 'E' ? RoutedFromConfig(config, spec.hidden)
                         : Dense(spec.hidden,
                                 config.Count("intermediate_size", kMaxWidth)),
             spec);
    }
  }
  OffloadIfDense(spec);
  return spec;
}

// A block with neither KV heads nor an FFN's width is Mamba-2.
ModelSpec FromGguf(Settings& metadata) {
  ModelSpec spec = FrameFromGguf(metadata);
  if (!metadata.Has("attention.layer_norm_rms_epsilon"))
    spec.norm_epsilon =
        static_cast<float>(metadata.Positive("attention.layer_norm_epsilon"));
  // The converter writes them, though there is no rope.
  for (const char* key : {"rope.dimension_count", "rope.freq_base"})
    metadata.Number(key, 0);
  constexpr MambaKeys kKeys = {"ssm.group_count", "ssm.time_step_rank",
                               "ssm.state_size", "ssm.conv_kernel"};
  const int mamba_heads = metadata.Count(kKeys.heads, kMaxHeads);
  MambaSpec mamba =
      Mamba(metadata, kKeys, spec.hidden,
            CeilDiv(metadata.Count("ssm.inner_size", mamba_heads * kMaxHeadDim),
                    mamba_heads));
  mamba.output_scales =
      Unplaced(mamba.groups, mamba.gate.outputs() / mamba.groups);
  const int head_dim = metadata.Count("attention.key_length", kMaxHeadDim);
  const auto blocks = static_cast<int>(std::exchange(spec.layers, {}).size());
  for (int i = 0; i < blocks; ++i) {
    if (metadata.Item("feed_forward_length", i, 0) != 0) {
      AddFfn(
          metadata, "feed_forward_length",
          metadata.IsSet("expert_count")
              ? Routed(metadata, "expert_shared_feed_forward_length",
                       RoutedFfnFromGguf(metadata, spec.hidden,
                                         {.sigmoid = true, .normalize = false}))
              : Dense(spec.hidden, CountOfLayer(metadata, "feed_forward_length",
                                                i, kMaxWidth)),
          spec);
    } else if (metadata.Item("attention.head_count_kv", i, 0) != 0) {
      const int heads =
          CountOfLayer(metadata, "attention.head_count", i, kMaxHeads);
      spec.layers.push_back({CheckedAttention(
          metadata, "attention.head_count_kv", spec.hidden, heads,
          CountOfLayer(metadata, "attention.head_count_kv", i, kMaxHeads),
          head_dim)});
    } else {
      spec.layers.push_back({mamba});
    }
  }
  OffloadIfDense(spec);
  return spec;
}

struct MambaNames {
  std::string_view norm;
  std::string_view input;
  std::string convolution;
  std::string_view time_step_bias;
  std::string_view decay_rates;
  std::string_view skips;
  std::string_view output_scales;
  std::string_view output;
};

void PlaceMamba(const Placer& place, const MambaNames& names,
                MambaSpec& mamba) {
  place.Norm(names.norm, mamba.norm);
  place.Joined(names.input,
               std::array{&mamba.gate.weights, &mamba.mixed.weights,
                          &mamba.time_step.weights});
  place.Table(names.convolution + ".weight", mamba.convolution);
  place.Table(names.convolution + ".bias", mamba.convolution_bias);
  place.Table(names.time_step_bias, mamba.time_step.bias);
  place.Table(names.decay_rates, mamba.decay_rates);
  place.Table(names.skips, mamba.skips);
  place.Table(names.output_scales, mamba.output_scales);
  place.Linear(names.output, mamba.output);
}

void PlaceHfFfn(const Placer& block, FfnSpec& ffn) {
  constexpr ExpertNames kMlp = {.up = "up_proj", .down = "down_proj"};
  constexpr ExpertNames kStacked = {
      .up = "experts.up_proj", .down = "experts.down_proj", .weight = ""};
  constexpr ExpertNames kApart = {.up = "experts.#.up_proj",
                                  .down = "experts.#.down_proj"};
  block.Norm("norm", ffn.norm);
  const Placer place = block.Under("mixer.");
  if (!ffn.router)
    return place.Experts(kMlp,
                         {ffn.shared ? &*ffn.shared : ffn.experts.data(), 1});
  place.Linear("gate", ffn.router);
  place.Table("gate.e_score_correction_bias", ffn.choice_bias);
  place.Experts(place.HasExperts(kStacked) ? kStacked : kApart, ffn.experts);
  place.Under("shared_experts.").Experts(kMlp, {&*ffn.shared, 1});
  place.Linear("fc1_latent_proj", ffn.latent_down);
  place.Linear("fc2_latent_proj", ffn.latent_up);
}

void PlaceHf(const Placer& place, ModelSpec& spec) {
  const std::string root =
      place.Has("model.norm_f.weight") ? "model." : "backbone.";
  place.Vocabulary(
      root +
          std::string(place.Under(root).Either({"embeddings", "embedding"})) +
          ".weight",
      "lm_head.weight", spec);
  place.Norm(root + "norm_f", spec.final_norm);
  const Placer blocks = place.Under(root + "layers.");
  for (int index = 0; LayerSpec& layer : spec.layers) {
    const Placer block = blocks.Under("", index++);
    if (auto* mamba = std::get_if<MambaSpec>(&layer.mixer)) {
      PlaceMamba(
          block,
          {"norm", "mixer.in_proj", "mixer.conv1d", "mixer.dt_bias",
           "mixer.A_log", "mixer.D", "mixer.norm.weight", "mixer.out_proj"},
          *mamba);
    } else {
      block.Attention({"norm", "mixer.q_proj", "mixer.k_proj", "mixer.v_proj",
                       "mixer.o_proj"},
                      AttentionOf(layer));
    }
    if (!layer.ffn.absent()) PlaceHfFfn(blocks.Under("", index++), layer.ffn);
  }
  blocks.CheckAllTaken();
}

void PlaceGguf(const Placer& place, ModelSpec& spec) {
  place.Vocabulary("token_embd.weight", "output.weight", spec);
  place.Norm("output_norm", spec.final_norm);
  int index = 0;
  for (LayerSpec& layer : spec.layers) {
    const Placer block = place.Under("blk.", index++);
    if (auto* mamba = std::get_if<MambaSpec>(&layer.mixer)) {
      if (!block.Has("ssm_conv1d.bias")) mamba->convolution_bias.reset();
      PlaceMamba(block,
                 {"attn_norm", "ssm_in", "ssm_conv1d", "ssm_dt.bias", "ssm_a",
                  "ssm_d", "ssm_norm.weight", "ssm_out"},
                 *mamba);
    } else {
      PlaceGgufAttention(block, AttentionOf(layer));
    }
    if (layer.ffn.absent()) continue;
    const Placer next = place.Under("blk.", index++);
    next.Norm("attn_norm", layer.ffn.norm);
    PlaceGgufFfn(next, layer.ffn);
    next.Linear("ffn_latent_down", layer.ffn.latent_down);
    next.Linear("ffn_latent_up", layer.ffn.latent_up);
  }
  const Placer after = place.Under("blk.", index);
  if (after.Has("nextn.eh_proj.weight")) after.Ignore("");
}

}  // namespace

constexpr Family kNemotronH = {
    .model_type = "nemotron_h",
    .config_defaults = kDefaults,
    .key_aliases = kKeyAliases,
    .from_config = FromConfig,
    .place_hf = PlaceHf,
    .gguf_architecture = "nemotron_h",
    .from_gguf = FromGguf,
    .place_gguf = PlaceGguf,
};

// Only GGUF gives the models with experts another name.
constexpr Family kNemotronHMoe = {
    .model_type = "nemotron_h",
    .from_config = FromConfig,
    .gguf_architecture = "nemotron_h_moe",
    .from_gguf = FromGguf,
    .place_gguf = PlaceGguf,
};

}  // namespace amoeba
