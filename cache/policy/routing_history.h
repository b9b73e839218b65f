#ifndef AMOEBA_CACHE_POLICY_ROUTING_HISTORY_H_
#define AMOEBA_CACHE_POLICY_ROUTING_HISTORY_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "cache/policy/expert_id.h"

namespace amoeba {

// Forecasts routing by analogy. Not thread-safe.
//
// Like tokens in like contexts choose like experts, in every layer. So it keeps
// the latest visits to each layer, finds the earlier steps whose routing is the
// most like the last few layers', and expects what followed them to follow now.
// That covers both the rest of this token's layers and the next tokens.
class RoutingHistory {
 public:
  static constexpr int kSteps = 512;  // That are remembered.

  RoutingHistory(int layers, int experts);

  void Record(int layer, std::span<const ExpertDemand> demands);

  // Chooses anew the steps that `Forecast` goes by.
  void FindAnalogues();

  // How alike the best of them is, from 0 to 1.
  float confidence() const { return confidence_; }

  // Adds to each expert's chance the weight of the analogues in which a visit
  // to `layer` used it, `skip` visits after the next one. The weights sum to
  // `confidence`.
  void Forecast(int layer, int skip, std::span<float> chances) const;

 private:
  static constexpr int kAnalogues = 8;

  struct Analogue {
    int lag = 1;  // In steps.
    float weight = 0;
  };

  // Where the set of experts of a layer's latest visit but `age` starts.
  int64_t SetAt(int layer, int age) const;

  const int words_;  // In a set of experts.
  // The weight of the latest visit in `likeness_`.
  const float gain_;
  std::vector<uint64_t> sets_;  // [layer][kSteps + 1][words], as rings.
  std::vector<int> latest_;     // By layer, an index into its ring.
  std::array<float, kSteps> likeness_ = {};  // By lag, from 1.
  std::array<Analogue, kAnalogues> analogues_;
  float confidence_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_POLICY_ROUTING_HISTORY_H_
