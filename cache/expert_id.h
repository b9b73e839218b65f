#ifndef AMOEBA_CACHE_EXPERT_ID_H_
#define AMOEBA_CACHE_EXPERT_ID_H_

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

}  // namespace amoeba

#endif  // AMOEBA_CACHE_EXPERT_ID_H_
