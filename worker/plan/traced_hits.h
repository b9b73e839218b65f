#ifndef AMOEBA_WORKER_PLAN_TRACED_HITS_H_
#define AMOEBA_WORKER_PLAN_TRACED_HITS_H_

#include <string>

#include "absl/status/statusor.h"

namespace amoeba {

// The hit rate of a warm cache that holds `fraction` of the experts: that of
// the later half of the decoding steps of the trace at `path`. The trace may be
// another model's.
absl::StatusOr<double> TracedHitRate(const std::string& path, double fraction);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_PLAN_TRACED_HITS_H_
