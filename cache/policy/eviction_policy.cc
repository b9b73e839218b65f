#include "cache/policy/eviction_policy.h"

#include <algorithm>
#include <limits>

namespace amoeba {
namespace {

// The fast rate follows a phrase, and the slow one a topic.
constexpr float kFastGain = 1.0f / 2;
constexpr int kSlowVisits = 32;
constexpr float kFastShare = 1.0f / 4;

constexpr int kVisitsAhead = 4;
// Forecasts cost more than they gain if they are made anew at every layer.
constexpr int kForecastsPerStep = 8;

// Rates decay towards this rather than zero, which keeps them clear of the slow
// arithmetic of subnormal numbers.
constexpr float kLeastRate = 1e-6f;

constexpr float kNever = std::numeric_limits<float>::infinity();

}  // namespace

EvictionPolicy::EvictionPolicy(int layers, int experts)
    : layers_(layers, Layer{.experts = std::vector<Expert>(experts)}),
      history_(layers, experts),
      chances_(size_t{kVisitsAhead} * experts) {}

void EvictionPolicy::Observe(int layer, std::span<const ExpertDemand> demands) {
  current_layer_ = layer;
  if (forecasts_) history_.Record(layer, demands);
  visits_since_analogues_ =
      std::min(visits_since_analogues_ + 1, static_cast<int>(layers_.size()));
  auto& [experts, visits, forecast, weakest] = layers_[layer];
  forecast = false;
  visits = std::min(visits + 1, kSlowVisits - 1);
  const float slow_gain = 1 / static_cast<float>(visits + 1);
  for (Expert& expert : experts) {
    expert.expected = false;
    expert.fast_rate += kFastGain * (kLeastRate - expert.fast_rate);
    expert.slow_rate += slow_gain * (kLeastRate - expert.slow_rate);
  }
  int32_t most_rows = 1;
  for (const ExpertDemand& demand : demands) {
    most_rows = std::max(most_rows, demand.rows);
  }
  for (const ExpertDemand& demand : demands) {
    const float use =
        static_cast<float>(demand.rows) / static_cast<float>(most_rows);
    experts[demand.expert].fast_rate += kFastGain * use;
    experts[demand.expert].slow_rate += slow_gain * use;
  }
}

void EvictionPolicy::Expect(ExpertId id) {
  Layer& layer = layers_[id.layer];
  layer.experts[id.expert].expected = true;
  layer.experts[id.expert].idle_steps = 0;
  layer.weakest.reset();
}

bool EvictionPolicy::IsExpected(ExpertId id) const {
  return layers_[id.layer].experts[id.expert].expected;
}

HotExpert EvictionPolicy::Summarize(ExpertId id) const {
  return {id, std::min(layers_[id.layer].experts[id.expert].slow_rate, 1.0f)};
}

void EvictionPolicy::Recall(const HotExpert& hot) {
  Layer& layer = layers_[hot.id.layer];
  layer.experts[hot.id.expert].slow_rate = hot.rate;
  layer.visits = kSlowVisits - 1;
  layer.forecast = false;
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
  if (visits_since_analogues_ >= std::max(1, count / kForecastsPerStep)) {
    visits_since_analogues_ = 0;
    history_.FindAnalogues();
    for (Layer& layer : layers_) layer.forecast = false;
  }
  std::optional<ExpertId> victim;
  float longest_wait = -kNever;
  for (int distance = 1; distance <= count; ++distance) {
    const int index = (current_layer_ + distance) % count;
    Layer& layer = layers_[index];
    if (!layer.forecast) Forecast(index);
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

void EvictionPolicy::Forecast(int layer) {
  auto& [experts, visits, forecast, weakest] = layers_[layer];
  const size_t count = experts.size();
  std::ranges::fill(chances_, 0.0f);
  for (int skip = 0; skip < kVisitsAhead; ++skip) {
    history_.Forecast(layer, skip,
                      std::span(chances_).subspan(skip * count, count));
  }
  const float doubt = 1 - history_.confidence();
  for (size_t i = 0; i < count; ++i) {
    Expert& expert = experts[i];
    const float rate = std::max(
        kFastShare * expert.fast_rate + (1 - kFastShare) * expert.slow_rate,
        kLeastRate);
    // The chance that every visit so far skips it.
    float unused = expert.expected ? 0 : 1;
    expert.idle_steps = 0;
    for (int skip = 0; skip < kVisitsAhead; ++skip) {
      unused *= 1 - chances_[skip * count + i] - doubt * rate;
      expert.idle_steps += unused;
    }
    expert.idle_steps += unused * (1 / rate - 1);
  }
  forecast = true;
  weakest.reset();
}

EvictionPolicy::Candidate EvictionPolicy::FindWeakest(const Layer& layer) {
  Candidate weakest = {.idle_steps = -kNever};
  for (int i = 0; i < std::ssize(layer.experts); ++i) {
    const Expert& expert = layer.experts[i];
    if (!expert.evictable) continue;
    if (!expert.served) return {i, kNever};
    if (expert.idle_steps > weakest.idle_steps)
      weakest = {i, expert.idle_steps};
  }
  return weakest;
}

}  // namespace amoeba
