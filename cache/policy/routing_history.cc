#include "cache/policy/routing_history.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/round.h"

namespace amoeba {
namespace {

constexpr int kRing = RoutingHistory::kSteps + 1;

// Likeness spans this part of a step, and so is mostly the present token's.
constexpr float kLikenessSteps = 1.0f / 3;

// An analogue weighs 1/e as much as one that is this much more alike.
constexpr float kLikenessScale = 1.0f / 16;

}  // namespace

RoutingHistory::RoutingHistory(int layers, int experts)
    : words_(CeilDiv(experts, 64)),
      gain_(1 / std::max(1.0f, kLikenessSteps * static_cast<float>(layers))),
      sets_(static_cast<size_t>(layers) * kRing * words_),
      latest_(layers) {}

void RoutingHistory::Record(int layer, std::span<const ExpertDemand> demands) {
  latest_[layer] = (latest_[layer] + 1) % kRing;
  const std::span<uint64_t> now =
      std::span(sets_).subspan(SetAt(layer, 0), words_);
  std::ranges::fill(now, 0);
  for (const ExpertDemand& demand : demands) {
    now[demand.expert / 64] |= uint64_t{1} << demand.expert % 64;
  }
  if (demands.empty()) return;

  for (int lag = 1; lag <= kSteps; ++lag) {
    const uint64_t* then = &sets_[SetAt(layer, lag)];
    int common = 0;
    int total = static_cast<int>(demands.size());
    for (int i = 0; i < words_; ++i) {
      common += std::popcount(now[i] & then[i]);
      total += std::popcount(then[i]);
    }
    // The offset keeps the decay clear of slow subnormal numbers.
    const float overlap =
        (2 * static_cast<float>(common) + 1e-6f) / static_cast<float>(total);
    likeness_[lag - 1] += gain_ * (overlap - likeness_[lag - 1]);
  }
}

void RoutingHistory::FindAnalogues() {
  std::array<int, kSteps> order;
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + kAnalogues, order.end(),
                    [&](int a, int b) {
                      return likeness_[a] != likeness_[b]
                                 ? likeness_[a] > likeness_[b]
                                 : a < b;
                    });
  confidence_ = std::min(likeness_[order[0]], 1.0f);
  float total = 0;
  for (int i = 0; i < kAnalogues; ++i) {
    const float shortfall = confidence_ - likeness_[order[i]];
    analogues_[i] = {order[i] + 1, std::exp(-shortfall / kLikenessScale)};
    total += analogues_[i].weight;
  }
  for (Analogue& analogue : analogues_) analogue.weight *= confidence_ / total;
}

void RoutingHistory::Forecast(int layer, int skip,
                              std::span<float> chances) const {
  for (const auto& [lag, weight] : analogues_) {
    // Where the analogue runs into the present, it repeats itself.
    const uint64_t* set = &sets_[SetAt(layer, lag - 1 - skip % lag)];
    for (int i = 0; i < words_; ++i) {
      for (uint64_t bits = set[i]; bits != 0; bits &= bits - 1) {
        chances[64 * i + std::countr_zero(bits)] += weight;
      }
    }
  }
}

int64_t RoutingHistory::SetAt(int layer, int age) const {
  return (int64_t{layer} * kRing + (latest_[layer] + kRing - age) % kRing) *
         words_;
}

}  // namespace amoeba
