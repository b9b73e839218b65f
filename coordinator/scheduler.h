#ifndef AMOEBA_COORDINATOR_SCHEDULER_H_
#define AMOEBA_COORDINATOR_SCHEDULER_H_

#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/page_pool.h"
#include "coordinator/sequence.h"
#include "model/control.h"
#include "model/page_layout.h"

namespace amoeba {

// Owns every open sequence and every KV page, and decides the rows of each
// step. Not thread-safe.
//
// A sequence either waits, or runs on a home worker and holds pages there for
// all of its tokens, and the fixed ones of page_layout.h. Sequences start in
// order of arrival and give way in the opposite order. One that gives way, or
// loses its home, waits again and later recomputes its KV. Only `Commit`
// advances a sequence, so a step can be dropped. It may have changed recurrent
// state all the same, so if the model has any, the sequences of a dropped step
// start again from position 0.
//
// With a prefix cache, a sequence skips the whole pages of its tokens that its
// home has already, from any sequence, open or finished. That needs a model
// without fixed pages, whose state is all in its keys and values.
//
// A dropped step counts against each sequence in it until that sequence gets
// past the rows it had there. One under suspicion tries those rows in a step of
// its own, so that only a sequence that keeps failing alone is given up.
class Scheduler {
 public:
  struct HomeLoad {
    int sequences = 0;
    int32_t pages_used = 0;
  };

  Scheduler(int max_batch_size, PageLayout layout, bool prefix_cache = false)
      : max_batch_size_(max_batch_size),
        layout_(std::move(layout)),
        prefix_cache_(prefix_cache) {}

  // A home's rank is its place in the order of ids. Each must have the pages
  // for the longest sequence. Adding a home again changes nothing.
  void AddHome(WorkerId worker, int32_t kv_pages);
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
  int64_t preemptions() const { return preemptions_; }
  // Tokens that the prefix cache has saved from running.
  int64_t reused_tokens() const { return reused_tokens_; }
  HomeLoad load(WorkerId worker) const;

 private:
  struct Home {
    PagePool pool;
    int sequences = 0;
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
    Record record;

    // The tokens that it has to run. Scoring needs no row for the last.
    int end() const;
    bool suspect() const;
    // The rows that it could run now.
    int demand() const;
    // The rows that its next chunk would take in the encoder.
    int source_demand() const;
  };
  using Sequences = std::map<SequenceId, Sequence>;

  // A sequence's share of the step in flight.
  struct Slice {
    SequenceId id = 0;
    WorkerId home = 0;
    int rank = 0;
    int end = 0;
    int logit_rows = 0;
  };

  int RankOf(WorkerId worker) const;
  bool SharesPages(const Sequence& sequence) const;
  // The tokens whose rows it need not run itself.
  std::span<const int32_t> Reusable(const Sequence& sequence) const;
  void ReusePages(Sequence& sequence);
  void GrowRunning();
  void AdmitWaiting();
  std::vector<const Sequence*> Runnable(int max_source_rows) const;
  void PlanPrefills(std::span<const Sequence* const> sequences, int max_rows,
                    std::span<StepPlan> plans);
  void PlanRows(const Sequence& sequence, int rows, std::span<StepPlan> plans);
  void Advance(Sequence& sequence, int end, std::span<SampledToken> samples);
  void ReleasePages(Sequence& sequence);
  void Requeue(SequenceId id);

  int max_batch_size_;
  PageLayout layout_;
  bool prefix_cache_;
  std::map<WorkerId, Home> homes_;
  Sequences waiting_;
  Sequences running_;
  std::vector<Slice> step_;
  std::vector<SequenceUpdate> updates_;
  int64_t preemptions_ = 0;
  int64_t reused_tokens_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULER_H_
