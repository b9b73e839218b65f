#include "kernels/row_ops.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

namespace amoeba {
namespace {

float Sigmoid(float x) {
  return static_cast<float>(1 / (1 + std::exp(-1.0 * x)));
}

double Softplus(double x) {
  return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
}

// See `RoutingRule::mixer_margin`. `earlier` were chosen before it.
float MixerWeight(float margin, std::span<const float> logits,
                  std::span<const int32_t> earlier, float own) {
  float total = 0;
  for (int i = 0; i < std::ssize(logits); ++i) {
    const bool far =
        (own - logits[i]) / std::max(std::abs(logits[i]), own) > margin;
    if (!far && std::ranges::count(earlier, i) == 0)
      total += RoundedExp(logits[i] - own);
  }
  return 1 / total;
}

// Fills `best` with the ids of the largest `merits` that are `allowed`. An
// insertion sort, which yields distinct, valid ids even from NaNs.
template <typename Allowed>
void ChooseBest(std::span<const float> merits, const Allowed& allowed,
                std::span<int32_t> best) {
  const int wanted = static_cast<int>(best.size());
  for (int id = 0, seen = 0; id < std::ssize(merits); ++id) {
    if (!allowed(id)) continue;
    int place = std::min(seen++, wanted);
    for (; place > 0 && merits[id] > merits[best[place - 1]]; --place) {
      if (place < wanted) best[place] = best[place - 1];
    }
    if (place < wanted) best[place] = id;
  }
}

void ChooseExperts(const RoutingRule& rule, std::span<const float> merits,
                   std::span<int32_t> experts) {
  const auto any = [](int /*id*/) { return true; };
  if (rule.chosen_groups == rule.groups)
    return ChooseBest(merits, any, experts);

  const size_t size = merits.size() / rule.groups;
  std::array<float, kMaxExperts> group_merits;
  for (int group = 0; group < rule.groups; ++group) {
    const std::span<const float> members = merits.subspan(group * size, size);
    std::array<int32_t, 2> top = {};
    ChooseBest(members, any, top);
    group_merits[group] = members[top[0]];
    if (rule.groups_by_best_two) group_merits[group] += members[top[1]];
  }
  std::array<int32_t, kMaxExperts> room;
  const std::span<int32_t> groups = std::span(room).first(rule.chosen_groups);
  ChooseBest(std::span(group_merits).first(rule.groups), any, groups);
  ChooseBest(
      merits, [&](int id) { return std::ranges::count(groups, id / size) > 0; },
      experts);
}

float InverseLength(std::span<const float> x) {
  return 1 / std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0f) +
                       kDeltaRuleEpsilon);
}

}  // namespace

float RoundedExp(float x) { return static_cast<float>(std::exp(double{x})); }

RowPlace PlaceOf(const SequenceBatch& batch, int row) {
  const SequenceRows& sequence =
      *(std::ranges::upper_bound(batch, row, {}, &SequenceRows::first_row) - 1);
  return {sequence.first_position + row - sequence.first_row, sequence.pages};
}

KeyRange KeysSeen(const AttentionParams& params, const SequenceRows& sequence,
                  int position) {
  if (sequence.keys > 0) return {0, sequence.keys - 1};
  if (params.chunked) return {position - position % params.window, position};
  return {params.window > 0 ? std::max(0, position + 1 - params.window) : 0,
          position};
}

float PositionBias(const AttentionParams& params, int heads, int head,
                   int key_minus_query) {
  const int reach = static_cast<int>(params.buckets.size() / 2);
  const int bucket =
      params.buckets[std::clamp(key_minus_query, -reach, reach) + reach];
  return params.position_bias[bucket * heads + head];
}

void LayerNormRow(std::span<const float> x, const float* weight,
                  const float* bias, float epsilon, float* out) {
  const auto size = static_cast<double>(x.size());
  const double mean = std::accumulate(x.begin(), x.end(), 0.0) / size;
  double squares = 0;
  for (const float value : x) squares += (value - mean) * (value - mean);
  const double scale = 1 / std::sqrt(squares / size + epsilon);
  for (size_t i = 0; i < x.size(); ++i) {
    out[i] = static_cast<float>((x[i] - mean) * scale * weight[i] + bias[i]);
  }
}

void RopeRow(const RopeParams& params, std::span<const float> turns,
             std::span<float> heads) {
  const size_t pairs = turns.size() / 2;
  const size_t step = params.adjacent_pairs ? 2 : 1;
  const size_t partner = params.adjacent_pairs ? 1 : pairs;
  for (size_t head = 0; head < heads.size(); head += params.head_dim) {
    float* first = &heads[head + params.offset];
    for (size_t i = 0; i < pairs; ++i, first += step) {
      const float a = first[0];
      const float b = first[partner];
      first[0] = a * turns[i] - b * turns[pairs + i];
      first[partner] = b * turns[i] + a * turns[pairs + i];
    }
  }
}

void RouteRow(Tensor<const float> all_logits, const ExpertChoice& choice,
              int row) {
  const RoutingRule& rule = choice.rule;
  const float* choice_bias = choice.choice_bias;
  const std::span<const float> logits = all_logits.RowSpan(row);
  const std::span<int32_t> experts = choice.experts.RowSpan(row);
  const std::span<float> weights = choice.weights.RowSpan(row);
  const float largest = std::ranges::max(logits);
  const auto mass = [&](float logit) {
    if (rule.root_softplus)
      return static_cast<float>(std::sqrt(Softplus(logit)));
    return rule.sigmoid ? Sigmoid(logit)
                        : static_cast<float>(std::exp(double{logit} - largest));
  };
  const bool by_score = choice_bias != nullptr || rule.groups_by_best_two;
  float total = 1;
  if (!rule.sigmoid && (by_score || !rule.normalize)) {
    total = 0;
    for (const float logit : logits) total += mass(logit);
  }

  std::array<float, kMaxExperts> merits;
  for (size_t i = 0; by_score && i < logits.size(); ++i) {
    merits[i] = mass(logits[i]) / total;
    if (choice_bias != nullptr) merits[i] += choice_bias[i];
  }
  ChooseExperts(rule,
                by_score ? std::span(merits).first(logits.size()) : logits,
                experts);

  // A NaN counts even if its expert was not chosen.
  bool damaged =
      std::ranges::any_of(logits, [](float x) { return std::isnan(x); });
  for (size_t i = 0; i < experts.size(); ++i) {
    if (choice.given != nullptr) {
      const float id = choice.given[row * experts.size() + i];
      const bool valid = id >= 0 && id < static_cast<float>(logits.size());
      experts[i] = valid ? static_cast<int32_t>(id) : 0;
      damaged |= !valid;
    }
    weights[i] = rule.mixer_margin < 0
                     ? mass(logits[experts[i]])
                     : MixerWeight(rule.mixer_margin, logits, experts.first(i),
                                   logits[experts[i]]);
  }
  if (rule.mixer_margin >= 0) {
    total = 1;
  } else if (rule.normalize) {
    total = std::max(std::accumulate(weights.begin(), weights.end(), 0.0f),
                     std::numeric_limits<float>::min());
  }
  if (damaged) total = NAN;
  for (size_t i = 0; i < experts.size(); ++i) {
    weights[i] = weights[i] / total * rule.scale;
    if (choice.expert_scales != nullptr)
      weights[i] *= choice.expert_scales[experts[i]];
  }
}

void ConvolveColumns(Tensor<const float> x, Tensor<const float> weights,
                     const float* bias, const SequenceRows& sequence, int first,
                     int end, const StateUpdate& state, Tensor<float> out) {
  const Tensor<float> next = {state.to, weights.cols - 1, x.cols};
  for (int i = 0; state.from == nullptr && i < next.rows; ++i) {
    std::fill(next.Row(i) + first, next.Row(i) + end, 0.0f);
  }
  const Tensor<const float> past = {
      state.from != nullptr ? state.from : state.to, next.rows, next.cols};
  // Row i of the state followed by the sequence's rows.
  const auto input = [&](int i) {
    return i < past.rows ? past.Row(i)
                         : x.Row(sequence.first_row + i - past.rows);
  };
  for (int row = 0; row < sequence.rows; ++row) {
    float* sums = out.Row(sequence.first_row + row);
    for (int i = first; i < end; ++i) sums[i] = bias != nullptr ? bias[i] : 0;
    for (int tap = 0; tap < weights.cols; ++tap) {
      const float* from = input(row + tap);
      for (int i = first; i < end; ++i)
        sums[i] += weights.Row(i)[tap] * from[i];
    }
  }
  for (int i = 0; i < next.rows; ++i) {
    const float* from = input(sequence.rows + i);
    std::copy(from + first, from + end, next.Row(i) + first);
  }
}

DeltaInputs::DeltaInputs(const DeltaRuleParams& params, const float* mixed,
                         const float* time_steps, const float* strengths,
                         int head) {
  const size_t key_dim = params.key_dim;
  query = {mixed + params.QueryColumn(head), key_dim};
  key = {mixed + params.KeyColumn(head), key_dim};
  value = {mixed + params.ValueColumn(head),
           static_cast<size_t>(params.value_dim)};
  const auto decay_by = [&](float step) {
    return static_cast<float>(
        std::exp(params.decay_rates[head] * Softplus(step)));
  };
  by_key = params.steps_by_key;
  decay = by_key ? 1 : decay_by(time_steps[head]);
  for (size_t i = 0; by_key && i < key_dim; ++i)
    decays[i] = decay_by(time_steps[head * key_dim + i]);
  if (params.skips != nullptr) {
    query_scale = key_scale = 1;
    strength = static_cast<float>(Softplus(time_steps[head]));
    skip = params.skips[head];
    return;
  }
  query_scale = InverseLength(query) / std::sqrt(static_cast<float>(key_dim));
  key_scale = InverseLength(key);
  strength = Sigmoid(strengths[head]);
}

}  // namespace amoeba
