#include "model/families/common/ffn.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "model/families/common/parts.h"

namespace amoeba {
namespace {

FfnSpec Lone(int hidden, int width, bool bias = false) {
  return {.norm = RmsNorm(hidden),
          .experts = {GatedExpert(hidden, width, bias)}};
}

FfnSpec Routed(Settings& settings, int hidden, int width,
               std::string_view experts_key, std::string_view chosen_key) {
  const int experts = settings.Count(experts_key, kMaxExperts);
  FfnSpec ffn = {.norm = RmsNorm(hidden),
                 .experts_per_token = settings.Count(chosen_key, experts),
                 .router = Linear(experts, hidden)};
  ffn.experts.assign(experts, GatedExpert(hidden, width));
  return ffn;
}

}  // namespace

FfnSpec DenseFfn(Settings& config, int hidden, bool bias) {
  return Lone(hidden, config.Count("intermediate_size", kMaxWidth), bias);
}

FfnSpec RoutedFfn(Settings& config, int hidden, std::string_view width_key) {
  std::string_view experts_key = "num_local_experts";
  for (const char* key : {"num_experts", "n_routed_experts"}) {
    if (!config.Has(experts_key) && config.Has(key)) experts_key = key;
  }
  return Routed(config, hidden, config.Count(width_key, kMaxWidth), experts_key,
                "num_experts_per_tok");
}

FfnSpec RoutedFfnFromGguf(Settings& metadata, int hidden,
                          const RoutingRule& routing, int default_width) {
  int width = metadata.CountOrZero("expert_feed_forward_length", kMaxWidth);
  if (width == 0) width = default_width;
  if (width == 0) width = metadata.Count("feed_forward_length", kMaxWidth);
  FfnSpec ffn =
      Routed(metadata, hidden, width, "expert_count", "expert_used_count");

  ffn.routing = routing;
  if (metadata.IsSet("expert_gating_func")) {
    const int gating = metadata.Count("expert_gating_func", kMaxExperts);
    if (gating > kGgufSigmoid &&
        !(routing.root_softplus && gating == kGgufRootSoftplus)) {
      metadata.Refuse("expert_gating_func",
                      "routing other than by softmax or sigmoid");
    }
    ffn.routing.sigmoid = gating >= kGgufSigmoid;
    ffn.routing.root_softplus = gating == kGgufRootSoftplus;
  }
  // The second is the name that Ollama's converter gives it.
  ffn.routing.normalize =
      metadata.Flag("expert_weights_norm",
                    metadata.Flag("norm_top_k_prob", routing.normalize));
  if (metadata.IsSet("expert_weights_scale")) {
    ffn.routing.scale =
        static_cast<float>(metadata.Positive("expert_weights_scale"));
  }
  // The format does not say how groups are ranked. DeepSeek changed that
  // together with the scores.
  ffn.routing.groups_by_best_two = ffn.routing.sigmoid;
  AddGroups(metadata, "expert_group_count", "expert_group_used_count", ffn);
  AddSharedExperts(metadata, "expert_shared_count", ffn);
  return ffn;
}

void AddGroups(Settings& settings, std::string_view groups_key,
               std::string_view chosen_key, FfnSpec& ffn) {
  const auto experts = static_cast<int>(ffn.experts.size());
  const int groups = settings.CountOrZero(groups_key, experts);
  if (groups <= 1) return;
  const int chosen = settings.Count(chosen_key, groups);
  const int size = experts / groups;
  if (experts % groups != 0) {
    settings.Reject(groups_key,
                    absl::StrCat("is ", groups, ", but must divide the ",
                                 experts, " experts"));
  } else if (ffn.routing.groups_by_best_two && size < 2) {
    settings.Reject(
        groups_key,
        absl::StrCat("is ", groups, ", but a group needs two experts"));
  } else if (chosen * size < ffn.experts_per_token) {
    settings.Reject(
        chosen_key,
        absl::StrCat("is ", chosen, ", which leaves ", chosen * size,
                     " experts for a choice of ", ffn.experts_per_token));
  }
  ffn.routing.groups = groups;
  ffn.routing.chosen_groups = chosen;
}

void AddSharedExperts(Settings& settings, std::string_view count_key,
                      FfnSpec& ffn) {
  const MatrixShape up = ffn.experts.front().up.shape;
  const int count = settings.CountOrZero(count_key, kMaxWidth / up.rows);
  if (count > 0) ffn.shared = GatedExpert(up.cols, count * up.rows);
}

void AddBiasedSigmoids(FfnSpec& ffn) {
  ffn.routing.sigmoid = ffn.routing.groups_by_best_two = true;
  ffn.choice_bias = Unplaced(1, static_cast<int>(ffn.experts.size()));
}

bool IsListedSparse(Settings& config, int layer, bool fallback) {
  const std::string listed = absl::StrCat("mlp_layer_types.", layer);
  if (config.Has(listed)) return config.Name(listed) == "sparse";
  return config.Has("moe_layer_freq.0")
             ? config.Item("moe_layer_freq", layer, 0) != 0
             : fallback;
}

void AddGatedSharedExpert(int hidden, int width, FfnSpec& ffn) {
  ffn.shared = GatedExpert(hidden, width);
  ffn.shared_gate = Linear(1, hidden);
}

void SetFfns(const FfnSpec& ffn, ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) layer.ffn = ffn;
}

void SetFfns(Settings& settings, const FfnSpec& routed,
             absl::FunctionRef<bool(int layer)> is_routed,
             std::string_view width_key, ModelSpec& spec) {
  const auto layers = std::views::iota(0, static_cast<int>(spec.layers.size()));
  const bool mixed = std::ranges::any_of(layers, is_routed);
  for (const int i : layers) {
    FfnSpec& ffn = spec.layers[i].ffn;
    if (is_routed(i)) {
      ffn = routed;
      continue;
    }
    ffn = Lone(spec.hidden, settings.Count(width_key, kMaxWidth));
    if (mixed) {
      ffn.shared = ffn.experts.front();
      ffn.experts.clear();
    }
  }
}

void SetQwenFfns(Settings& config, FfnSpec routed, ModelSpec& spec,
                 bool always_normalize) {
  routed.routing.normalize =
      always_normalize || config.Flag("norm_topk_prob", false);
  const int step = config.Count("decoder_sparse_step", kMaxLayers, 1);
  const std::vector<int64_t> dense = config.Ints("mlp_only_layers");
  SetFfns(
      config, routed,
      [&](int i) {
        return (i + 1) % step == 0 && std::ranges::count(dense, i) == 0;
      },
      "intermediate_size", spec);
}

void SetFfnsFromGguf(Settings& metadata, ModelSpec& spec,
                     const RoutingRule& routing) {
  const bool routed = metadata.IsSet("expert_count");
  const int first =
      metadata.CountOrZero("leading_dense_block_count", kMaxLayers);
  SetFfns(
      metadata,
      routed ? RoutedFfnFromGguf(metadata, spec.hidden, routing) : FfnSpec(),
      [&](int layer) { return routed && layer >= first; },
      "feed_forward_length", spec);
}

}  // namespace amoeba
