#ifndef AMOEBA_WORKER_HELD_PART_H_
#define AMOEBA_WORKER_HELD_PART_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cache/tiers/warm_start.h"
#include "model/protocol/control.h"
#include "model/spec/model_spec.h"
#include "worker/drafts/draft_runner.h"
#include "worker/kv_loan.h"
#include "worker/page_mover.h"
#include "worker/prefixes/page_keeper.h"
#include "worker/step_runner.h"
#include "worker/transport/transport.h"
#include "worker/worker_options.h"

namespace amoeba {

// The most that a budget on the device may be. A budget counts the overhead
// too.
inline int64_t AvailableBytes(const DeviceMemory& memory) {
  return memory.free + memory.overhead;
}

// What a worker holds for one `Welcome`: the model or its part of it, with the
// KV pages, the expert cache and any drafter. It outlasts epochs and
// coordinators. One thread uses it, but any may call `heartbeat`.
class HeldPart {
 public:
  using Progress = absl::FunctionRef<absl::Status()>;

  // Takes a checked part, and allocates no weights yet. `whole` and `transport`
  // outlive it.
  HeldPart(const ModelSpec& whole, const Welcome& welcome,
           const Transport& transport, WorkerOptions options);

  // Divides the budgets, or says why they are too small.
  absl::Status Plan();
  // Plans, and loads the dense weights.
  absl::Status Load();
  // What to answer a `Welcome` with, once it has loaded.
  absl::StatusOr<Loaded> Describe();

  bool Serves(const Welcome& welcome) const {
    return welcome.instruction_set == instruction_set_ &&
           welcome.part == spec_.part;
  }
  const std::string& instruction_set() const { return instruction_set_; }
  const ModelSpec& spec() const { return spec_; }
  // These need `Plan`.
  const Footprint& footprint() const { return footprint_; }
  const MemoryPlan& plan() const { return plan_; }
  StepRunner& runner() { return *runner_; }

  // Takes a checked placement on `ranks` ranks, of which it is `rank`.
  void Place(Placement placement, int rank, int ranks, Progress on_progress);
  // `communicator` may be null for a lone worker.
  absl::Status RunStep(const StepPlan& plan, Communicator* communicator,
                       Progress on_progress, StepResult& result);
  absl::Status Keep(const KeepPages& keep,
                    absl::FunctionRef<void()> on_progress);

  Heartbeat heartbeat() const;

 private:
  void Measure();
  absl::Status OpenDrafter(const StepRunner& main);
  // Takes the spill slots out of the plan if they cannot be had.
  void OpenSpill(StepRunner& runner);
  absl::Status OpenPrefixes(Loaded& loaded);

  const ModelSpec& whole_;
  const ModelSpec spec_;
  const std::string instruction_set_;
  const Transport& transport_;
  WorkerOptions options_;  // As they apply to this part.
  std::shared_ptr<Backend> backend_;
  Footprint footprint_;
  Footprint drafter_footprint_;
  MemoryPlan plan_;

  // Guards changes to the two members below, and their use by other threads.
  mutable absl::Mutex mutex_;
  std::unique_ptr<WeightReader> reader_;
  std::unique_ptr<StepRunner> runner_;

  std::unique_ptr<DraftRunner> drafter_;  // May be null.
  std::optional<KvLoan> loan_;            // If the plan lends slots.
  std::optional<PageMover> mover_;        // If there are spill slots.
  std::optional<PageKeeper> keeper_;      // If there is a folder for prefixes.
  std::optional<WarmStart> warm_start_;   // With an offload folder.
  Placement placement_;
  int rank_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_HELD_PART_H_
