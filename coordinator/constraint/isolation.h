#ifndef AMOEBA_COORDINATOR_CONSTRAINT_ISOLATION_H_
#define AMOEBA_COORDINATOR_CONSTRAINT_ISOLATION_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"

namespace amoeba {

// Runs `work` in a copy of this process, where it can be stopped and can crash
// at no harm. It may take no lock but malloc's. Its error comes back as
// kInvalidArgument, with the field that it names.
//
// Fails with kDeadlineExceeded after `cpu_time`, and with kResourceExhausted if
// it needs more than `bytes` of memory, or of its stack.
absl::Status TryIsolated(absl::Duration cpu_time, int64_t bytes,
                         absl::FunctionRef<absl::Status()> work);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CONSTRAINT_ISOLATION_H_
