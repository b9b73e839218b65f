#ifndef AMOEBA_WORKER_STEP_CONTEXT_H_
#define AMOEBA_WORKER_STEP_CONTEXT_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cache/store/importance_file.h"
#include "cache/trace/trace.h"
#include "kernels/backend.h"
#include "model/protocol/placement.h"
#include "worker/transport/transport.h"

namespace amoeba {

// A worker's place in its cluster during one step.
struct StepContext {
  int rank;
  const Placement& placement;
  Communicator* communicator;  // May be null if there is one rank.
  // Called after each piece of work. An error ends the step.
  absl::FunctionRef<absl::Status()> on_progress;
  TraceWriter* trace = nullptr;  // Gets the routing of all ranks, if set.
  const ImportanceFile* importance = nullptr;  // If set, layers add to it.
  Backend* backend = nullptr;                  // Set with it.
  // For an MTP layer: the state that goes with each row's token.
  Tensor<const float> states = {};
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_STEP_CONTEXT_H_
