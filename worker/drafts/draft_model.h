#ifndef AMOEBA_WORKER_DRAFTS_DRAFT_MODEL_H_
#define AMOEBA_WORKER_DRAFTS_DRAFT_MODEL_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "model/spec/model_spec.h"
#include "worker/memory/memory_plan.h"

namespace amoeba {

struct DrafterChoice {
  std::string path;  // Of a checkpoint, or empty.
  bool mtp = false;  // Only its MTP layer drafts.
};

// Describes the drafter, if any, and readies `main` for it.
absl::StatusOr<std::shared_ptr<const ModelSpec>> LoadDrafter(
    const DrafterChoice& choice, ModelSpec& main);

// The pages of each of a drafter's lanes. No window's pages are returned, and a
// third recurrent state keeps that of the tokens that are certain.
int LanePages(const PageLayout& layout, int context);

// How a drafter uses memory within a worker's budgets.
MemoryPlan PlanDrafter(const Footprint& drafter, const MemoryRequest& request);

// Counts all of that with the main model's dense weights.
void AddDrafter(const Footprint& drafter, const MemoryRequest& request,
                Footprint& main);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_DRAFTS_DRAFT_MODEL_H_
