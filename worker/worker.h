#ifndef AMOEBA_WORKER_WORKER_H_
#define AMOEBA_WORKER_WORKER_H_

#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "model/protocol/control.h"
#include "model/spec/model_spec.h"
#include "worker/held_part.h"
#include "worker/transport/transport.h"
#include "worker/worker_options.h"

namespace amoeba {

// A worker's side of the protocol in model/protocol/control.h, with no wire in
// it.
//
// One thread calls `Handle`. Any thread may call `OnAbort` and `heartbeat`.
class Worker {
 public:
  using Options = WorkerOptions;

  // `spec` and `transport` outlive the worker.
  Worker(const ModelSpec& spec, Transport& transport, Options options);

  // Starts to load the whole model, on another thread, for the instruction set
  // that the `Welcome` is likely to name. Call it before any command.
  void LoadEarly(const std::string& instruction_set);

  // Forgets any earlier coordinator's epochs, but not what it has loaded, and
  // completes `hello` with that. No abort of the earlier one may follow.
  Hello StartSession(Hello hello);

  // Carries out a command, and returns the answer if it has one. The caller
  // deals with `Dismissal`.
  std::optional<Report> Handle(const Command& command);

  void OnAbort(const Abort& abort);
  Heartbeat heartbeat() const;

 private:
  std::optional<Report> On(const Inquiry& inquiry);
  std::optional<Report> On(const Welcome& welcome);
  std::optional<Report> On(const Dismissal& dismissal);
  std::optional<Report> On(const Regroup& regroup);
  std::optional<Report> On(const Formation& formation);
  std::optional<Report> On(const Placement& placement);
  std::optional<Report> On(const StepPlan& plan);
  std::optional<Report> On(const KeepPages& keep);

  // Frees what it holds, and makes an empty `held_` for `welcome`.
  void Replace(const Welcome& welcome);
  absl::StatusOr<Loaded> Hold(const Welcome& welcome);
  // Drops the communicator and the placement.
  void OpenEpoch(int64_t epoch);
  absl::Status RunStep(const StepPlan& plan, StepResult& result);
  // Fails unless `epoch` is the open one and has not been aborted.
  absl::Status CheckEpoch(int64_t epoch) const;
  // The same, after a piece of work.
  absl::Status Progress(int64_t epoch);

  const ModelSpec& spec_;
  Transport& transport_;
  const Options options_;

  // Guards changes to the two members below, and their use by other threads.
  mutable absl::Mutex mutex_;
  std::unique_ptr<HeldPart> held_;
  std::unique_ptr<Communicator> communicator_;

  std::atomic<int64_t> epoch_ = -1;
  std::atomic<int64_t> aborted_epoch_ = -1;
  std::atomic<int64_t> work_done_ = 0;
  // Among those that share experts. `ranks_` is 0 until the epoch has formed.
  int rank_ = 0;
  int ranks_ = 0;
  std::optional<int64_t> placement_version_;
  int64_t steps_ = 0;
  bool loaded_ = false;
  bool welcomed_ = false;  // In this session.
  // Last, so that its thread ends first.
  std::future<absl::Status> early_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_WORKER_H_
