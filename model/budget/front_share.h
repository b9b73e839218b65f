// The part of --host-memory that goes to the launcher and the coordinator. It
// follows from the model's config and the budget alone, so the coordinator, the
// workers and `amoeba plan` agree on it without asking each other.
#ifndef AMOEBA_MODEL_BUDGET_FRONT_SHARE_H_
#define AMOEBA_MODEL_BUDGET_FRONT_SHARE_H_

#include <cstdint>

#include "absl/status/statusor.h"

namespace amoeba {

struct ModelSpec;

// All that the two take of a `budget` that workers share with them.
int64_t FrontBytes(const ModelSpec& spec, int64_t budget);

// The part of that which is for requests in flight.
int64_t AllowanceBytes(int64_t budget);
// The same where no worker shares the budget. Fails if it is too small.
absl::StatusOr<int64_t> AllowanceWithoutWorkers(const ModelSpec& spec,
                                                int64_t budget);

// The least budget for a server that would take `needed`, with `FrontBytes`, of
// `budget`. It is more than `needed`, since the share grows with the budget.
int64_t LeastBudget(int64_t needed, int64_t budget);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_BUDGET_FRONT_SHARE_H_
