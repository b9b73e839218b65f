#ifndef AMOEBA_COORDINATOR_SCHEDULING_FAILURE_RECORD_H_
#define AMOEBA_COORDINATOR_SCHEDULING_FAILURE_RECORD_H_

#include <algorithm>

namespace amoeba {

// What speaks against one sequence.
//
// A dropped step counts against each sequence in it until that sequence gets
// past the rows it had there. One under suspicion tries its new rows in a step
// of its own, and on its last chance all its rows, so that only a sequence that
// also fails alone is given up.
class FailureRecord {
 public:
  // Its rows up to `end` were dropped. It is a `death` if its home died on rows
  // that had never run before, which is what a deadly request looks like.
  void CountDrop(int end, bool death) {
    ++drops_;
    if (death) ++deaths_;
    lapses_at_ = std::max(lapses_at_, end);
  }

  void CountProgress(int computed) {
    if (computed >= lapses_at_) *this = {};
  }

  bool clean() const { return drops_ == 0; }
  bool suspect() const { return drops_ >= kDropsToSuspect || deaths_ > 0; }
  bool on_last_chance() const { return drops_ == kDropsToGiveUp - 1; }
  // The last of the `workers` is not put at risk.
  bool hopeless(int workers) const {
    return drops_ >= kDropsToGiveUp ||
           deaths_ >= kDeathsToGiveUp - (workers == 1 ? 1 : 0);
  }

 private:
  static constexpr int kDropsToSuspect = 2;
  static constexpr int kDropsToGiveUp = 6;
  static constexpr int kDeathsToGiveUp = 3;

  int drops_ = 0;
  int deaths_ = 0;
  int lapses_at_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_FAILURE_RECORD_H_
