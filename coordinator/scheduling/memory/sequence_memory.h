#ifndef AMOEBA_COORDINATOR_SCHEDULING_MEMORY_SEQUENCE_MEMORY_H_
#define AMOEBA_COORDINATOR_SCHEDULING_MEMORY_SEQUENCE_MEMORY_H_

#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "coordinator/scheduling/live_sequence.h"
#include "coordinator/scheduling/memory/page_pool.h"
#include "coordinator/scheduling/memory/prefix_cache.h"
#include "coordinator/scheduling/memory/spill_gate.h"
#include "model/protocol/control.h"
#include "model/spec/page_layout.h"

namespace amoeba {

// Owns every worker's KV pages, and gives sequences their homes and their
// pages. Not thread-safe.
//
// A running sequence holds pages for all of its tokens, but in a sliding window
// only for those that its next rows see. It starts from what `PrefixCache`
// finds on its home. One that shares no prefixes parks its pages there when it
// gives way, for itself alone. Either way, a home's spill slots keep what its
// pool evicts.
//
// A step reads one recurrent state and writes others, so a step that is dropped
// or a draft that is wrong leaves the sequence as it was.
class SequenceMemory {
 public:
  struct HomeLoad {
    int sequences = 0;
    int32_t pages_used = 0;
  };

  // `counts` outlives it.
  SequenceMemory(PageLayout layout, bool prefix_cache, SchedulerCounts& counts)
      : layout_(std::move(layout)),
        prefixes_(layout_, scores_, prefix_cache),
        counts_(counts) {}
  SequenceMemory(const SequenceMemory&) = delete;

  // A home's rank is its place in the order of ids.
  void AddHome(WorkerId worker, PagePool pool) {
    homes_.try_emplace(worker, Home{std::move(pool)});
  }
  // Its sequences must have been released.
  void RemoveHome(WorkerId worker) { homes_.erase(worker); }
  bool HasHome(WorkerId worker) const { return homes_.contains(worker); }
  int homes() const { return static_cast<int>(homes_.size()); }
  int RankOf(WorkerId worker) const;
  HomeLoad load(WorkerId worker) const;

  const PrefixCache& prefixes() const { return prefixes_; }
  ScoreCache& scores() { return scores_; }

  // Where a waiting sequence would run, and how many tokens it would skip.
  struct Offer {
    WorkerId home = 0;  // 0 if none has the pages.
    int kept_tokens = 0;
  };
  Offer FindHome(LiveSequence& sequence) const;
  void Admit(LiveSequence& sequence, const Offer& offer);
  // Takes what it needs to run one more row. Returns false if its home has run
  // out of pages.
  bool Grow(LiveSequence& sequence);
  // How many drafted tokens it could run without costing a neighbour a page.
  int DraftRoom(const LiveSequence& sequence) const;
  // Takes pages for as many as it can of its next `rows`, and returns how many.
  int Reach(LiveSequence& sequence, int rows);
  // Gives `chunk` its pages. Its last `drafted` rows may prove wrong.
  void Fill(LiveSequence& sequence, int drafted, SequenceChunk& chunk);
  // After the chunk from `first` on has run, and `computed` has grown.
  void Commit(LiveSequence& sequence, int first);
  // After its chunk was dropped.
  void Revert(LiveSequence& sequence);
  // Lets a sequence that gives way find its pages again. `Release` follows.
  void Park(LiveSequence& sequence);
  void Release(LiveSequence& sequence);

  // By rank, the pages that should go to the disk now. That is `all` of them,
  // or as many as hardly delay the next step.
  std::vector<KeepPages> TakePagesToKeep(bool all);
  bool HasMoves() const;  // That have yet to be settled.
  // Adds the moves since the last step to the plans, by rank.
  void ListMoves(std::span<StepPlan> plans) const;
  // The time of a step's `rows` of prefill, without its moves.
  void ObservePrefill(int rows, int64_t micros);
  void ObserveMoves(std::span<const StepResult> results);
  // Whether a chunk of it can be planned before the one in flight commits.
  bool CanRunAhead(const LiveSequence& sequence) const {
    return layout_.state_pages == 0 && sequence.request.source.empty();
  }
  // Whether it holds a page that the step in flight restores or loads.
  bool DependsOnMoves(const LiveSequence& sequence) const;
  // `made` is by rank. Without it, those sequences must be released first.
  void SettleMoves(const std::vector<bool>& made);

 private:
  struct Home {
    PagePool pool;
    SpillGate gate;
    int sequences = 0;
  };

  int groups() const { return static_cast<int>(layout_.groups.size()); }
  PagePool& PoolOf(const LiveSequence& sequence) {
    return homes_.at(sequence.holding.home).pool;
  }
  // The keys of all that it needs to go on after `tokens`, in the order of
  // `Places`.
  std::vector<PageKey> KeysAt(const LiveSequence& sequence, int tokens) const;
  // Where those pages go in `holding`, which is made large enough.
  std::vector<int32_t*> Places(Holding& holding, int tokens,
                               int source_tokens) const;

  const PageLayout layout_;
  ScoreCache scores_;
  const PrefixCache prefixes_;
  SchedulerCounts& counts_;
  std::map<WorkerId, Home> homes_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_MEMORY_SEQUENCE_MEMORY_H_
