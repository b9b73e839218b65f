#include "worker/layers/capacity.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "worker/layers/dispatch.h"

namespace amoeba {
namespace {

// The reciprocal of the highest softmax score. It is infinite, not NaN, for
// logits that have overflowed, so that sorting by it stays defined.
double Doubt(std::span<const float> logits) {
  const double highest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - highest);
  return std::isnan(sum) ? HUGE_VAL : sum;
}

// The order in which the tokens claim room.
std::vector<size_t> Queue(const FfnSpec& ffn, std::span<const float> logits) {
  const size_t experts = ffn.experts.size();
  std::vector<size_t> tokens(logits.size() / experts);
  std::iota(tokens.begin(), tokens.end(), 0);
  if (!ffn.capacity->by_score) return tokens;
  std::vector<double> doubts(tokens.size());
  for (const size_t token : tokens) {
    doubts[token] = Doubt(logits.subspan(token * experts, experts));
  }
  std::ranges::stable_sort(tokens, {}, [&](size_t i) { return doubts[i]; });
  return tokens;
}

void Normalize(std::span<float> weights, float scale) {
  const float sum = std::accumulate(weights.begin(), weights.end(), 0.0F);
  if (sum == 0) return;
  for (float& weight : weights) weight = weight / sum * scale;
}

}  // namespace

void ApplyCapacity(const FfnSpec& ffn, std::span<const float> logits,
                   std::span<int32_t> ids, std::span<float> weights) {
  const CapacitySpec& capacity = *ffn.capacity;
  const size_t choices = ffn.experts_per_token;
  const std::vector<size_t> queue = Queue(ffn, logits);
  const double share = capacity.fraction * static_cast<double>(queue.size());
  std::vector<int> room(
      ffn.experts.size(),
      share > 0 ? static_cast<int>(std::ceil(share)) : capacity.tokens);
  for (size_t choice = 0; choice < choices; ++choice) {
    for (const size_t token : queue) {
      const size_t at = token * choices + choice;
      if (room[ids[at]]-- > 0) continue;
      ids[at] = kNoExpert;
      weights[at] = 0;
    }
  }
  if (!ffn.routing.normalize || capacity.normalize_before_skipping) return;
  for (const size_t token : queue) {
    Normalize(weights.subspan(token * choices, choices), ffn.routing.scale);
  }
}

}  // namespace amoeba
