#ifndef AMOEBA_CACHE_POLICY_EXPERT_ID_H_
#define AMOEBA_CACHE_POLICY_EXPERT_ID_H_

#include <compare>
#include <cstdint>

namespace amoeba {

struct ExpertId {
  int32_t layer = 0;
  int32_t expert = 0;

  auto operator<=>(const ExpertId&) const = default;
};

// What a cache has learnt about an expert, for the next start.
struct HotExpert {
  ExpertId id;
  float rate = 0;  // The share of recent steps that used it.
};

// An expert that a layer needs.
struct ExpertDemand {
  int32_t expert = 0;
  int32_t rows = 0;  // Tokens that chose it in this step.
};

// An expert that a layer's router names when it is applied early.
struct ExpertVotes {
  // What a row's first choice counts. Its last counts about one.
  static constexpr int32_t kFirstChoice = 8;

  int32_t expert = 0;
  int32_t votes = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_POLICY_EXPERT_ID_H_
