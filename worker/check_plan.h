// Plans and placements come from a peer, and their numbers become addresses.
#ifndef AMOEBA_WORKER_CHECK_PLAN_H_
#define AMOEBA_WORKER_CHECK_PLAN_H_

#include <cstdint>
#include <span>
#include "absl/status/status.h"
#include "model/protocol/placement.h"
#include "model/protocol/step_plan.h"
#include "model/spec/model_spec.h"
#include "model/spec/page_layout.h"
#include "worker/memory/memory_plan.h"

namespace amoeba {

absl::Status CheckPlan(const StepPlan& plan, int rank, const ModelSpec& spec,
                       const PageLayout& layout, const MemoryPlan& memory);

absl::Status CheckMoves(const StepPlan& plan, const MemoryPlan& memory);
absl::Status CheckPlacement(const Placement& placement, int ranks,
                            const ModelSpec& spec);

// `least` is the lowest page that may be named.
absl::Status CheckNamedPages(std::span<const NamedPage> pages, int32_t least,
                             const MemoryPlan& memory);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_CHECK_PLAN_H_
