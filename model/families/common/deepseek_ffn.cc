#include "model/families/common/deepseek_ffn.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "model/families/common/ffn.h"
#include "model/families/common/parts.h"

namespace amoeba {
namespace {

void ReadRouting(Settings& config, const DeepseekDefaults& defaults,
                 FfnSpec& ffn) {
  RoutingRule& rule = ffn.routing;
  const std::string scoring = config.Name("scoring_func", defaults.scoring);
  rule.sigmoid = scoring == "sigmoid";
  if (!rule.sigmoid && scoring != "softmax") {
    config.Refuse("scoring_func", absl::StrCat("scoring by \"", scoring, "\""));
  }
  rule.normalize = config.Flag("norm_topk_prob", false);
  rule.scale = static_cast<float>(
      config.Positive("routed_scaling_factor", defaults.scale));

  const std::string method = config.Name("topk_method", defaults.method);
  if (method == "noaux_tc") {
    ffn.choice_bias = Unplaced(1, static_cast<int>(ffn.experts.size()));
    rule.groups_by_best_two = true;
  } else if (method == "greedy" || method == "group_limited_greedy") {
    // DeepSeek's code before V3 does one or the other. transformers never
    // normalises these.
    rule.normalize = rule.normalize && ffn.experts_per_token > 1;
    if (rule.normalize) rule.scale = 1;
  } else {
    config.Refuse("topk_method", absl::StrCat("choosing by \"", method, "\""));
  }
  if (method != "greedy") AddGroups(config, "n_group", "topk_group", ffn);
}

}  // namespace

void SetDeepseekFfns(Settings& config, const DeepseekDefaults& defaults,
                     ModelSpec& spec) {
  FfnSpec routed = RoutedFfn(config, spec.hidden, "moe_intermediate_size");
  ReadRouting(config, defaults, routed);
  AddSharedExperts(config, "n_shared_experts", routed);
  const int first = config.CountOrZero("first_k_dense_replace", kMaxLayers,
                                       defaults.dense_layers);
  const int step = config.Has("moe_layer_freq.0")
                       ? 1
                       : config.Count("moe_layer_freq", kMaxLayers, 1);
  const auto is_routed = [&](int i) {
    return IsListedSparse(config, i, i >= first && i % step == 0);
  };
  SetFfns(config, routed, is_routed, "intermediate_size", spec);
}

}  // namespace amoeba
