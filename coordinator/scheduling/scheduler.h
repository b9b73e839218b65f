#ifndef AMOEBA_COORDINATOR_SCHEDULING_SCHEDULER_H_
#define AMOEBA_COORDINATOR_SCHEDULING_SCHEDULER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/scheduling/draft_budget.h"
#include "coordinator/scheduling/drafter.h"
#include "coordinator/scheduling/page_pool.h"
#include "coordinator/scheduling/sequence.h"
#include "coordinator/scheduling/spill_gate.h"
#include "model/protocol/control.h"
#include "model/spec/page_layout.h"

namespace amoeba {

// Owns every open sequence and every KV page, and decides the rows of each
// step. Not thread-safe.
//
// A sequence either waits, or runs on a home worker and holds pages there for
// all of its tokens, and the fixed ones of page_layout.h. Sequences start in
// order of arrival and give way in the opposite order. One that gives way, or
// loses its home, waits again and later recomputes whatever of its KV is gone.
// Only `Commit` advances a sequence, so a step can be dropped. It may have
// changed recurrent state all the same, so if the model has any, the sequences
// of a dropped step start again from position 0.
//
// With a prefix cache, a sequence skips the whole pages of its tokens that its
// home has already, from any sequence, open or finished. That needs a model
// without fixed pages, whose state is all in its keys and values. Any other
// sequence that gives way parks its pages in the index, for itself alone.
// Either way, a home's spill slots keep what its pool evicts.
//
// With speculation, a step without prefill may run drafted tokens after a
// decode row. Each row is sampled as it would be alone, and counts if the
// drafted tokens up to it are those that were sampled. The KV of the others
// lies past `computed`, where nothing reads or indexes it.
//
// A dropped step counts against each sequence in it until that sequence gets
// past the rows it had there. One under suspicion tries its new rows in a step
// of its own, and on its last chance all its rows, so that only a sequence that
// also fails alone is given up.
class Scheduler {
 public:
  struct Options {
    int max_batch_size = 0;
    bool prefix_cache = false;
    bool speculation = false;
  };

  struct HomeLoad {
    int sequences = 0;
    int32_t pages_used = 0;
  };

  Scheduler(const Options& options, PageLayout layout)
      : options_(options), layout_(std::move(layout)) {}

  // A home's rank is its place in the order of ids. Each must have the pages
  // for the longest sequence. Adding a home again changes nothing.
  void AddHome(WorkerId worker, int32_t kv_pages, int32_t spill_slots = 0);
  void RemoveHome(WorkerId worker);

  void Add(SequenceRequest request);
  // Gives no update. An id that is not open is ignored.
  void Cancel(SequenceId id);
  void FailAll(const absl::Status& status);

  // The rows of each rank, at most `max_rows` in all; empty if there is no
  // work. Source texts have as many rows again, and each must fit in them. Each
  // step must end in `Commit` or `Drop` before the next is planned.
  std::vector<StepPlan> Plan(int max_rows);
  // `results` has, by rank, one sample for each `LogitRow`.
  void Commit(std::span<StepResult> results);
  // Call this after removing the homes that were lost, and before adding any.
  void Drop(std::string_view cause);

  std::vector<SequenceUpdate> TakeUpdates();

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  const SchedulerCounts& counts() const { return counts_; }
  HomeLoad load(WorkerId worker) const;

 private:
  struct Home {
    PagePool pool;
    SpillGate gate;
    int sequences = 0;
  };

  // A waiting sequence's fixed pages and then its others, in its home's index.
  struct Parking {
    int64_t ticket = 0;
    int pages = 0;
    int computed = 0;

    // What they are indexed by: no prompt, and no other parking, has these.
    std::vector<int32_t> Tokens() const;
  };

  // What speaks against a sequence.
  struct Record {
    int drops = 0;
    // Drops in which its home died on rows that had never run before, which is
    // what a deadly request looks like.
    int deaths = 0;
    int lapses_at = 0;  // When `computed` gets here.
  };

  struct Sequence {
    SequenceRequest request;  // Its prompt has moved to `tokens`.
    std::vector<int32_t> tokens;
    int prompt_length = 0;
    WorkerId home = 0;
    std::vector<int32_t> pages;
    std::vector<int32_t> fixed_pages;
    int indexed = 0;   // Of `pages`, in their pool.
    int computed = 0;  // Tokens whose KV is in `pages`.
    int proven = 0;    // The most that `computed` has ever been.
    int cached = 0;
    Record record;
    std::optional<Parking> parking;
    Drafter drafter;

    // The tokens that it has to run. Scoring needs no row for the last.
    int end() const;
    // The new tokens that it may still get.
    int tokens_left() const;
    bool suspect() const;
    // Whether its next rows need a step of their own.
    bool on_trial() const;
    // The rows that it could run now.
    int demand() const;
    // The rows that its next chunk would take in the encoder.
    int source_demand() const;
    // Adds a new token, also to `update`, and returns whether more may follow.
    bool Append(SampledToken sample, SequenceUpdate& update);
  };
  using Sequences = std::map<SequenceId, Sequence>;

  // A sequence's share of the step in flight.
  struct Slice {
    SequenceId id = 0;
    WorkerId home = 0;
    int rank = 0;
    // Both without the draft.
    int rows = 0;
    int end = 0;
    int logit_rows = 0;
    std::vector<int32_t> draft;
  };

  int RankOf(WorkerId worker) const;
  void ObserveTimes(std::span<const StepResult> results);
  void Advance(Sequence& sequence, const Slice& slice,
               std::span<SampledToken> samples);

  // In scheduler_pages.cc.
  bool SharesPages(const Sequence& sequence) const;
  // The tokens whose rows it need not run itself.
  std::span<const int32_t> Reusable(const Sequence& sequence) const;
  void ReusePages(Sequence& sequence);
  void GrowRunning();
  void Preempt(Sequence& sequence);
  void AdmitWaiting();
  // The pages that `worker` would save a waiting sequence from computing.
  int KeptPages(const Sequence& sequence, WorkerId worker) const;
  void Unpark(Sequence& sequence);
  void SettleMoves(WorkerId worker, bool made);
  void ReleasePages(Sequence& sequence);
  void Requeue(SequenceId id);

  // In scheduler_rows.cc.
  std::vector<StepPlan> PlanRunning(int max_rows);
  std::vector<Sequence*> Runnable(int max_source_rows);
  // Returns a draft for each of `decodes`, of at most `max_rows` in all.
  std::vector<std::vector<int32_t>> Draft(std::span<Sequence* const> decodes,
                                          int max_rows);
  void PlanPrefills(std::span<Sequence* const> sequences, int max_rows,
                    std::span<StepPlan> plans);
  void PlanRows(const Sequence& sequence, int rows, std::span<StepPlan> plans,
                std::vector<int32_t> draft = {});

  Options options_;
  PageLayout layout_;
  std::map<WorkerId, Home> homes_;
  Sequences waiting_;
  Sequences running_;
  DraftBudget draft_budget_;
  std::vector<Slice> step_;
  std::vector<SequenceUpdate> updates_;
  SchedulerCounts counts_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_SCHEDULER_H_
