#ifndef AMOEBA_CACHE_POLICY_EVICTION_POLICY_H_
#define AMOEBA_CACHE_POLICY_EVICTION_POLICY_H_

#include <optional>
#include <span>
#include <vector>

#include "cache/policy/expert_id.h"
#include "cache/policy/routing_history.h"

namespace amoeba {

// Picks the expert whose next use is expected to be furthest away. It has no
// clock and no randomness, so a trace replays exactly. Not thread-safe.
//
// Layers come round in a cycle, which is why LRU never hits in a cache smaller
// than one token's experts. An expert's next use is expected after
//
//   (layers until its own) / (all layers) + (visits that will skip it)  steps.
//
// For the next few visits, its chance of use is the history's forecast, as far
// as that is confident. For the rest it is a mix of a fast and a slow decayed
// rate of use. Experts that this worker does not serve go before all others.
class EvictionPolicy {
 public:
  // `experts` is the most that any layer has. All start as served.
  EvictionPolicy(int layers, int experts);

  // Records a visit to `layer`. An expert counts by its share of the busiest
  // one's rows, so a whole prefill chunk weighs as much as one decoded token.
  void Observe(int layer, std::span<const ExpertDemand> demands);

  // A cache that holds all its experts needs no forecasts, which take time.
  void set_forecasts(bool forecasts) { forecasts_ = forecasts; }

  // Counts on the next visit to its layer to use `id`.
  void Expect(ExpertId id);
  bool IsExpected(ExpertId id) const;

  // As of the last `Victim`.
  const RoutingHistory& history() const { return history_; }

  // What a policy keeps of an expert from one run to the next. `Recall` counts
  // as a long history, so that a first prompt does not overturn it.
  HotExpert Summarize(ExpertId id) const;
  void Recall(const HotExpert& hot);

  void SetServed(ExpertId id, bool served);
  bool IsServed(ExpertId id) const;

  // Says whether `Victim` may name `id`. None may at first.
  void SetEvictable(ExpertId id, bool evictable);

  // Takes time in proportion to the layers, plus the experts of those layers
  // whose forecasts have changed since the last call.
  std::optional<ExpertId> Victim();

 private:
  struct Expert {
    float fast_rate = 0;
    float slow_rate = 0;
    float idle_steps = 0;  // As in `Candidate`.
    bool expected = false;
    bool served = true;
    bool evictable = false;
  };

  struct Candidate {
    int expert = -1;       // Negative if the layer has nothing to evict.
    float idle_steps = 0;  // Visits to the layer that are expected to skip it.
  };

  struct Layer {
    std::vector<Expert> experts;
    int visits = 0;                    // Counted only while they are few.
    bool forecast = false;             // Whether each `idle_steps` is current.
    std::optional<Candidate> weakest;  // Empty after any change.
  };

  void Forecast(int layer);
  static Candidate FindWeakest(const Layer& layer);

  std::vector<Layer> layers_;
  RoutingHistory history_;
  std::vector<float> chances_;  // [visits ahead][expert]
  int current_layer_ = 0;
  int visits_since_analogues_ = 0;
  bool forecasts_ = true;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_POLICY_EVICTION_POLICY_H_
