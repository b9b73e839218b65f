#ifndef AMOEBA_WORKER_WORKER_H_
#define AMOEBA_WORKER_WORKER_H_

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cache/io/weight_reader.h"
#include "cache/tiers/warm_start.h"
#include "kernels/backend.h"
#include "model/protocol/control.h"
#include "model/spec/model_spec.h"
#include "worker/drafts/draft_runner.h"
#include "worker/kv_loan.h"
#include "worker/memory/memory_plan.h"
#include "worker/page_mover.h"
#include "worker/prefixes/page_keeper.h"
#include "worker/step_runner.h"
#include "worker/transport/transport.h"

namespace amoeba {

// The most that a budget on the device may be. A budget counts the overhead
// too.
inline int64_t AvailableBytes(const DeviceMemory& memory) {
  return memory.free + memory.overhead;
}

// A worker's side of the protocol in model/protocol/control.h, with no wire in
// it.
//
// One thread calls `Handle`. Any thread may call `OnAbort` and `heartbeat`.
class Worker {
 public:
  struct Options {
    MemoryRequest memory;
    // Called with the instruction set of `LoadEarly` or of the `Welcome`.
    std::function<absl::StatusOr<std::shared_ptr<Backend>>(const std::string&)>
        make_backend;
    std::function<absl::StatusOr<std::unique_ptr<WeightReader>>(
        const ModelSpec&, const WeightReader::Options&)>
        open_reader = &WeightReader::Open;
    absl::Duration connect_timeout = absl::Seconds(5);
    // If set, runs a share of the experts that a GPU lacks.
    std::shared_ptr<Backend> miss_backend;
    // If set, the back end must agree with this one before the worker loads.
    std::shared_ptr<Backend> judge;
    std::shared_ptr<TraceWriter> trace;          // If set, gets every step.
    std::shared_ptr<ImportanceFile> importance;  // Likewise, but only on a CPU.
    // An existing folder for what the worker keeps on disk, or empty. Other
    // workers and other models may share it.
    std::filesystem::path offload_dir;
    std::function<absl::StatusOr<std::unique_ptr<SpillStore>>(int slots)>
        open_spill = &SpillStore::InMemory;
    // If it has a parent. The worker adds the page size, and its instruction
    // set to the identity.
    PrefixFolder::Options prefixes;
    std::shared_ptr<const ModelSpec> drafter;  // From `LoadDrafter`, or null.
  };

  // What the whole process takes. `spec` and `backend` outlive the result.
  static absl::StatusOr<Footprint> Measure(const ModelSpec& spec,
                                           const Backend& backend,
                                           const Transport& transport,
                                           const Options& options);

  // `spec` and `transport` outlive the worker.
  Worker(const ModelSpec& spec, Transport& transport, Options options);

  // Starts to load, on another thread, for the instruction set that the
  // `Welcome` is likely to name. Call it before any command.
  void LoadEarly(const std::string& instruction_set);

  // Carries out a command, and returns the answer if it has one. The caller
  // deals with `Dismissal`.
  std::optional<Report> Handle(const Command& command);

  void OnAbort(const Abort& abort);
  Heartbeat heartbeat() const;

 private:
  std::optional<Report> On(const Welcome& welcome);
  std::optional<Report> On(const Dismissal& dismissal);
  std::optional<Report> On(const Regroup& regroup);
  std::optional<Report> On(const Formation& formation);
  std::optional<Report> On(const Placement& placement);
  std::optional<Report> On(const StepPlan& plan);
  std::optional<Report> On(const KeepPages& keep);

  absl::StatusOr<Loaded> Load(const std::string& instruction_set);
  absl::Status OpenDrafter(const StepRunner& main);
  // Takes the spill slots out of `plan` if they cannot be had.
  void OpenSpill(StepRunner& runner, MemoryPlan& plan);
  absl::Status OpenPrefixes(const std::string& instruction_set, Loaded& loaded);
  absl::Status RunStep(const StepPlan& plan, StepResult& result);
  // Fails unless `epoch` is the open one and has not been aborted.
  absl::Status CheckEpoch(int64_t epoch) const;

  const ModelSpec& spec_;
  Transport& transport_;
  const Options options_;

  // Guards changes to the four members below, and their use by other threads.
  mutable absl::Mutex mutex_;
  std::shared_ptr<Backend> backend_;
  std::unique_ptr<WeightReader> reader_;
  std::unique_ptr<StepRunner> runner_;
  std::unique_ptr<Communicator> communicator_;

  std::unique_ptr<DraftRunner> drafter_;  // May be null.
  std::optional<KvLoan> loan_;            // If the plan lends slots.
  std::optional<PageMover> mover_;        // If there are spill slots.
  std::optional<PageKeeper> keeper_;      // If there is a folder for prefixes.
  std::atomic<int64_t> epoch_ = -1;
  std::atomic<int64_t> aborted_epoch_ = -1;
  std::atomic<int64_t> work_done_ = 0;
  int rank_ = 0;
  int ranks_ = 0;  // Zero until the epoch has formed.
  std::optional<Placement> placement_;
  int64_t steps_ = 0;
  std::optional<WarmStart> warm_start_;  // With an offload folder.
  bool loaded_ = false;
  std::string early_set_;
  // Last, so that its thread ends first.
  std::future<absl::StatusOr<Loaded>> early_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_WORKER_H_
