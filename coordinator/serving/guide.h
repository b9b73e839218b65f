#ifndef AMOEBA_COORDINATOR_SERVING_GUIDE_H_
#define AMOEBA_COORDINATOR_SERVING_GUIDE_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "coordinator/generation/form.h"
#include "coordinator/scheduling/constraint.h"
#include "coordinator/serving/allowance.h"

namespace amoeba {

// Holds the sequences of one request to its form. Destroy it only once they
// have ended.
class Guide {
 public:
  virtual ~Guide() = default;

  virtual std::shared_ptr<Constraint> NewConstraint() = 0;
};

// Thread-safe.
class GuideMaker {
 public:
  virtual ~GuideMaker() = default;

  // It may take seconds. The guide calls `on_ready`, from a thread of its own,
  // when a constraint that gave no mask has one.
  virtual absl::StatusOr<std::unique_ptr<Guide>> Make(
      const ReplyForm& form, Allowance& allowance,
      std::function<void()> on_ready) = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SERVING_GUIDE_H_
