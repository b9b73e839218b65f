#ifndef AMOEBA_CACHE_POLICY_PREFETCHER_H_
#define AMOEBA_CACHE_POLICY_PREFETCHER_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "cache/policy/eviction_policy.h"
#include "cache/policy/expert_id.h"
#include "cache/policy/load_queue.h"
#include "cache/policy/slot_table.h"

namespace amoeba {

// Chooses the experts to read before they are demanded. It has no threads and
// does no I/O; not thread-safe.
//
// Evidence comes from the next layer's router and from the routing history, and
// is sorted into grades by its source and strength. Each grade has a score: the
// share of its latest guesses at a miss that proved right, read or not. Only
// grades that score well are read, so nothing is assumed of a model.
class Prefetcher {
 public:
  // The arguments outlive it, and are for `layers` layers of `experts` experts.
  Prefetcher(int layers, int experts, EvictionPolicy& policy,
             const SlotTable& table);

  // Scores the guesses at `layer`, which the policy has just observed, and
  // replaces the others with what history expects of the next two layers.
  void Advance(int layer, std::span<const ExpertDemand> demands);

  // Replaces the guesses at `layer`, the next one, with its router's.
  void TakeVotes(int layer, std::span<const ExpertVotes> likely);

  // What is worth reading, in order. With the resident experts that the same
  // evidence names, these take at most half of the slots.
  std::span<const LoadQueue::Guess> guesses() const { return guesses_; }

  // Notes a read that began before any demand for it.
  void CountRead(ExpertId id, int64_t bytes);
  int64_t useful_bytes() const { return useful_bytes_; }
  int64_t wasted_bytes() const { return wasted_bytes_; }

 private:
  static constexpr int kVoteGrades = 24;
  static constexpr int kHistoryGrades = 4;
  static constexpr int kNoGrade = -1;

  struct Evidence {
    ExpertId id;
    int grade = 0;
  };
  // What is staked on an expert until its layer runs.
  struct Stake {
    std::array<int8_t, 2> grades = {kNoGrade, kNoGrade};  // Router, history.
    int64_t bytes = 0;
  };

  void AddHistory(int layer);
  void Choose();
  Stake& StakeOn(ExpertId id) {
    return stakes_[id.layer * experts_ + id.expert];
  }

  const int layers_;
  const int experts_;
  EvictionPolicy& policy_;
  const SlotTable& table_;
  std::array<float, kVoteGrades + kHistoryGrades> scores_;
  std::vector<Stake> stakes_;       // [layer][expert]
  std::vector<Evidence> evidence_;  // The nearer layer's first.
  std::vector<float> chances_;      // Kept only for its capacity.
  std::vector<LoadQueue::Guess> guesses_;
  int64_t useful_bytes_ = 0;
  int64_t wasted_bytes_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_POLICY_PREFETCHER_H_
