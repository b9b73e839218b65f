#include "cache/eviction_policy.h"

#include <algorithm>
#include <limits>

namespace amoeba {
namespace {

// The weight of the latest visit in each rate. The fast one follows a phrase,
// and the slow one a topic.
constexpr float kFastGain = 1.0f / 2;
constexpr float kSlowGain = 1.0f / 32;
constexpr float kFastShare = 1.0f / 4;

// Rates decay towards this rather than zero, which keeps them clear of the slow
// arithmetic of subnormal numbers.
constexpr float kLeastRate = 1e-6f;

constexpr float kNever = std::numeric_limits<float>::infinity();

}  // namespace

EvictionPolicy::EvictionPolicy(int layers, int experts)
    : layers_(layers, Layer{.experts = std::vector<Expert>(experts)}) {}

void EvictionPolicy::Observe(int layer, std::span<const ExpertDemand> demands) {
  current_layer_ = layer;
  layers_[layer].weakest.reset();
  std::vector<Expert>& experts = layers_[layer].experts;
  for (Expert& expert : experts) {
    expert.fast_rate += kFastGain * (kLeastRate - expert.fast_rate);
    expert.slow_rate += kSlowGain * (kLeastRate - expert.slow_rate);
  }
  int32_t most_rows = 1;
  for (const ExpertDemand& demand : demands) {
    most_rows = std::max(most_rows, demand.rows);
  }
  for (const ExpertDemand& demand : demands) {
    const float use =
        static_cast<float>(demand.rows) / static_cast<float>(most_rows);
    experts[demand.expert].fast_rate += kFastGain * use;
    experts[demand.expert].slow_rate += kSlowGain * use;
  }
}

void EvictionPolicy::SetServed(ExpertId id, bool served) {
  layers_[id.layer].experts[id.expert].served = served;
  layers_[id.layer].weakest.reset();
}

bool EvictionPolicy::IsServed(ExpertId id) const {
  return layers_[id.layer].experts[id.expert].served;
}

void EvictionPolicy::SetEvictable(ExpertId id, bool evictable) {
  layers_[id.layer].experts[id.expert].evictable = evictable;
  layers_[id.layer].weakest.reset();
}

std::optional<ExpertId> EvictionPolicy::Victim() {
  const int count = static_cast<int>(layers_.size());
  std::optional<ExpertId> victim;
  float longest_wait = -kNever;
  for (int distance = 1; distance <= count; ++distance) {
    const int index = (current_layer_ + distance) % count;
    Layer& layer = layers_[index];
    if (!layer.weakest) layer.weakest = FindWeakest(layer);
    if (layer.weakest->expert < 0) continue;
    const float wait = layer.weakest->idle_steps +
                       static_cast<float>(distance) / static_cast<float>(count);
    if (wait >= longest_wait) {
      longest_wait = wait;
      victim = ExpertId{index, layer.weakest->expert};
    }
  }
  return victim;
}

EvictionPolicy::Candidate EvictionPolicy::FindWeakest(const Layer& layer) {
  int weakest = -1;
  float least_chance = kNever;
  for (int i = 0; i < std::ssize(layer.experts); ++i) {
    const Expert& expert = layer.experts[i];
    if (!expert.evictable) continue;
    if (!expert.served) return {i, kNever};
    const float chance =
        kFastShare * expert.fast_rate + (1 - kFastShare) * expert.slow_rate;
    if (chance < least_chance) {
      least_chance = chance;
      weakest = i;
    }
  }
  return {weakest, 1 / std::max(least_chance, kLeastRate) - 1};
}

}  // namespace amoeba
