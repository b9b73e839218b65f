#ifndef AMOEBA_COORDINATOR_SCHEDULING_SCHEDULER_H_
#define AMOEBA_COORDINATOR_SCHEDULING_SCHEDULER_H_

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/scheduling/live_sequence.h"
#include "coordinator/scheduling/memory/sequence_memory.h"
#include "coordinator/scheduling/pacer.h"
#include "coordinator/scheduling/sequence.h"
#include "coordinator/scheduling/speculator.h"
#include "model/protocol/control.h"
#include "model/spec/page_layout.h"

namespace amoeba {

// Owns every open sequence, admits them, and decides the rows of each step. Not
// thread-safe.
//
// A sequence either waits, or runs on a home worker. Sequences start in order
// of arrival and give way in the opposite order. Only one that waits for
// another to compute their common prefix is overtaken. One that gives way, or
// loses its home, waits again and later recomputes whatever of its KV is gone.
// Only `Commit` advances a sequence, so a step can be dropped.
//
// Decode rows come first. The rest of a step goes to prefill, as far as `Pacer`
// allows, or without any to the drafts of `Speculator`.
//
// For a pipeline, several steps are in flight and commit in order. They share
// the streams evenly, and a long prompt may have a chunk in each.
class Scheduler {
 public:
  struct Options {
    int max_batch_size = 0;
    bool prefix_cache = false;
    bool speculation = false;
    int64_t pace_micros = 0;  // See `Pacer`.
  };
  using HomeLoad = SequenceMemory::HomeLoad;

  Scheduler(const Options& options, PageLayout layout)
      : options_(options),
        memory_(std::move(layout), options.prefix_cache, counts_),
        pacer_(options.pace_micros) {}

  // A home's rank is its place in the order of ids. Each must have the pages
  // for the longest sequence. Adding a home again changes nothing.
  void AddHome(WorkerId worker, int32_t kv_pages, int32_t spill_slots = 0,
               int32_t prefix_pages = 0, DiskIndex disk = {});
  void RemoveHome(WorkerId worker);
  // Whether any home has a drafter. The others ignore its orders.
  void set_has_drafter(bool has) { has_drafter_ = has; }

  // The steps that may be in flight.
  void set_depth(int depth) { depth_ = depth; }

  void Add(SequenceRequest request);
  // Gives no update. An id that is not open is ignored.
  void Cancel(SequenceId id);
  void FailAll(const absl::Status& status);

  // The rows of each rank, at most `max_rows` in all; empty if none can run.
  // Source texts have as many rows again, and each must fit in them. Each step
  // must end in `Commit`, `Drop` or `Interrupt`, and at most the depth are
  // open.
  std::vector<StepPlan> Plan(int max_rows);
  // By rank. They must be sent before the next plan is made.
  std::vector<KeepPages> TakePagesToKeep() {
    return memory_.TakePagesToKeep(/*all=*/running_.empty() &&
                                   waiting_.empty());
  }
  // Of the oldest step. `results` has, by rank, one sample for each `LogitRow`.
  void Commit(std::span<StepResult> results);
  // Of all steps. Call this after removing the homes that were lost, and before
  // adding any.
  void Drop(std::string_view cause);
  // Whether a short request waits for the oldest step, which has run for
  // `micros`, and would be better served by ending it.
  bool HoldsUpANewcomer(int64_t micros);
  // Drops all steps through no fault of their sequences.
  void Interrupt();

  std::vector<SequenceUpdate> TakeUpdates() {
    return std::exchange(updates_, {});
  }

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  const SchedulerCounts& counts() const { return counts_; }
  HomeLoad load(WorkerId worker) const { return memory_.load(worker); }

 private:
  using Sequences = std::map<SequenceId, LiveSequence>;

  // A sequence's share of a step.
  struct Slice {
    SequenceId id = 0;
    SequenceId batch = 0;
    WorkerId home = 0;
    int rank = 0;
    // Both without the draft.
    int rows = 0;
    int end = 0;
    int logit_rows = 0;
    std::vector<int32_t> draft;
    bool followed = false;  // By the drafter.
    bool stale = false;     // The sequence has given up its pages since.
  };
  struct Step {
    double Work() const;

    std::vector<Slice> slices;
    bool has_moves = false;  // Nothing is planned until it ends.
  };

  void GrowRunning();
  void AdmitWaiting();
  bool WaitsForALeader(LiveSequence& sequence);
  void Requeue(SequenceId id);

  // The rows that it has for the next step.
  int NextRows(const LiveSequence& sequence) const;
  // The most rows of prefill with which a pipeline's stages all have work.
  int PipelinedRows() const;
  void PlanRunning(int max_rows, std::span<StepPlan> plans);
  void PlanRows(LiveSequence& sequence, int rows, std::span<StepPlan> plans,
                std::vector<int32_t> draft = {});

  void ObserveTimes(const Step& step, std::span<const StepResult> results);
  void SettleMoves(const std::vector<bool>& made);
  // Leaves the sequences of all steps as they were before them.
  void RevertSteps();

  Options options_;
  SchedulerCounts counts_;
  SequenceMemory memory_;
  Speculator speculator_;
  bool has_drafter_ = false;
  Pacer pacer_;
  Sequences waiting_;
  Sequences running_;
  int depth_ = 1;
  Step step_;  // While it is being planned.
  std::deque<Step> in_flight_;
  std::vector<SequenceId> failed_;  // While the step is being planned.
  std::vector<SequenceUpdate> updates_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_SCHEDULER_H_
