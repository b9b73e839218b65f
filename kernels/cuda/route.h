// `Stream::Route` for one row. For kernel sources.
#ifndef AMOEBA_KERNELS_CUDA_ROUTE_H_
#define AMOEBA_KERNELS_CUDA_ROUTE_H_

#include <cfloat>

#include "kernels/cuda/choice_kernels.h"
#include "kernels/cuda/device_code.h"
#include "kernels/cuda/rank.h"

namespace amoeba::cuda {

struct Ranks {
  Rank experts[kMaxExperts];
  Rank groups[kMaxExperts];
};

// The highest of `ranks` that is below `bound`. The whole warp calls it.
__device__ inline Rank NextBelow(Rank bound, const Rank* ranks, int count) {
  Rank best = 0;
  for (int i = Lane(); i < count; i += kWarpLanes) {
    if (ranks[i] < bound) best = Higher()(best, ranks[i]);
  }
  return WarpReduce(best, Higher());
}

// Clears the ranks of the experts whose groups are not chosen.
__device__ inline void KeepBestGroups(const RoutingRule& rule, int experts,
                                      Ranks& ranks) {
  const int size = experts / rule.groups;
  __syncwarp();
  for (int group = Lane(); group < rule.groups; group += kWarpLanes) {
    Rank best = 0;
    Rank second = 0;
    for (int i = 0; i < size; ++i) {
      const Rank rank = ranks.experts[group * size + i];
      second = Higher()(second, rank < best ? rank : best);
      best = Higher()(best, rank);
    }
    const float merit =
        ValueOf(best) + (rule.groups_by_best_two ? ValueOf(second) : 0);
    ranks.groups[group] = RankOf(merit, group);
  }
  Rank last = kAboveEveryRank;
  for (int i = 0; i < rule.chosen_groups; ++i) {
    last = NextBelow(last, ranks.groups, rule.groups);
  }
  __syncwarp();
  for (int i = Lane(); i < experts; i += kWarpLanes) {
    if (ranks.groups[i / size] < last) ranks.experts[i] = 0;
  }
}

// See `RoutingRule::mixer_margin`. The whole warp calls it.
__device__ inline float MixerWeight(float margin, const float* logits,
                                    int count, Rank own, const Ranks& ranks) {
  const float logit = logits[IdOf(own)];
  float total = 0;
  for (int i = Lane(); i < count; i += kWarpLanes) {
    const bool far =
        (logit - logits[i]) / fmaxf(fabsf(logits[i]), logit) > margin;
    if (!far && ranks.experts[i] <= own) total += expf(logits[i] - logit);
  }
  return 1 / WarpSum(total);
}

// A whole warp calls it, with `ranks` in shared memory.
__device__ inline void RouteRow(const RouteArgs& args, int row, Ranks& ranks) {
  const ExpertChoice& choice = args.choice;
  const RoutingRule& rule = choice.rule;
  const float* logits = RowOf(args.logits, row);
  const int count = args.logits.cols;
  float largest = -FLT_MAX;
  float damage = 0;  // A NaN counts even if its expert is not chosen.
  for (int i = Lane(); i < count; i += kWarpLanes) {
    largest = fmaxf(largest, logits[i]);
    if (isnan(logits[i])) damage = NAN;
  }
  damage = WarpSum(damage);
  largest = WarpMax(largest);
  const auto mass = [&](int i) {
    if (rule.root_softplus) return sqrtf(Softplus(logits[i]));
    return rule.sigmoid ? Sigmoid(logits[i]) : expf(logits[i] - largest);
  };
  float total = 1;
  if (!rule.sigmoid) {
    total = 0;
    for (int i = Lane(); i < count; i += kWarpLanes) total += mass(i);
    total = WarpSum(total);
  }

  const bool biased = choice.choice_bias != nullptr;
  for (int i = Lane(); i < count; i += kWarpLanes) {
    const float merit =
        biased || rule.groups_by_best_two
            ? mass(i) / total + (biased ? choice.choice_bias[i] : 0)
            : logits[i];
    ranks.experts[i] = RankOf(merit, i);
  }
  if (rule.chosen_groups < rule.groups) KeepBestGroups(rule, count, ranks);

  // Each lane reads back only the choices that it wrote.
  int32_t* experts = RowOf(choice.experts, row);
  float* weights = RowOf(choice.weights, row);
  Rank last = kAboveEveryRank;
  float chosen = 0;
  for (int i = 0; i < choice.experts.cols; ++i) {
    last = NextBelow(last, ranks.experts, count);
    int id = IdOf(last);
    if (choice.given != nullptr) {
      const float given = choice.given[row * choice.experts.cols + i];
      const bool valid = given >= 0 && given < static_cast<float>(count);
      id = valid ? static_cast<int>(given) : 0;
      if (!valid) damage = NAN;
    }
    const float weight =
        rule.mixer_margin < 0
            ? mass(id)
            : MixerWeight(rule.mixer_margin, logits, count, last, ranks);
    chosen += weight;
    if (i % kWarpLanes != Lane()) continue;
    experts[i] = id;
    weights[i] = weight;
  }
  if (rule.normalize) total = fmaxf(chosen, FLT_MIN);
  if (rule.mixer_margin >= 0) total = 1;
  for (int i = Lane(); i < choice.experts.cols; i += kWarpLanes) {
    const float own_scale =
        choice.expert_scales != nullptr ? choice.expert_scales[experts[i]] : 1;
    weights[i] = weights[i] / total * rule.scale * own_scale - damage;
  }
}

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_ROUTE_H_
