#ifndef AMOEBA_MODEL_PROTOCOL_PLACEMENT_H_
#define AMOEBA_MODEL_PROTOCOL_PLACEMENT_H_

#include <cstdint>
#include <vector>

namespace amoeba {

// Which rank runs each expert. In a team each worker has a part of all experts
// of its layers, and counts as rank 0 here and in a `StepPlan`.
struct Placement {
  int64_t version = 0;
  std::vector<std::vector<int32_t>> owners;  // [layer][expert]
  // For a tensor group: the most experts that all of its ranks can pin at once.
  int32_t pinned_experts = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_PROTOCOL_PLACEMENT_H_
