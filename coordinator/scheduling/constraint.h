#ifndef AMOEBA_COORDINATOR_SCHEDULING_CONSTRAINT_H_
#define AMOEBA_COORDINATOR_SCHEDULING_CONSTRAINT_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/token_mask.h"

namespace amoeba {

// Says which tokens one sequence may write. That depends on its output alone,
// so a step that is run again gets the same masks.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // The mask for the token after `output`, and then one for each token of
  // `draft`, for as long as those are allowed. An empty mask allows all.
  //
  // It hardly waits, so it may give fewer. If it gives none, the sequence sits
  // the step out. The `output` of each call starts with that of the call
  // before. An error ends the sequence.
  virtual absl::StatusOr<std::vector<TokenMask>> Masks(
      std::span<const int32_t> output, std::span<const int32_t> draft) = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_CONSTRAINT_H_
