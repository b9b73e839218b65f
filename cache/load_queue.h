#ifndef AMOEBA_CACHE_LOAD_QUEUE_H_
#define AMOEBA_CACHE_LOAD_QUEUE_H_

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "cache/expert_id.h"
#include "cache/slot_table.h"

namespace amoeba {

// Decides what the readers read next. It has no threads and does no I/O; not
// thread-safe.
//
// The unit of work is one matrix, so one miss keeps several readers busy, and a
// background load delays a demand by one matrix at most. Demands go first, and
// no other load begins while one is outstanding. A load takes its slot
// only when a reader is ready for it, which evicts as late as possible.
class LoadQueue {
 public:
  static constexpr int kMatrices = 3;  // Of an expert.

  struct Read {
    ExpertId id;
    int slot = 0;
    int matrix = 0;
    bool demanded = false;
  };

  // `table` outlives the queue, which alone begins and finishes its loads.
  explicit LoadQueue(SlotTable& table) : table_(table) {}

  // Asks for `id`, which is not ready. Takes over its load if one has begun.
  void Demand(ExpertId id);
  // Loads that have begun still finish, but yield no lease.
  void CancelDemands();

  // Replaces the experts to load, in order, into spare slots. Each is tried
  // once.
  void SetBackground(std::deque<ExpertId> ids);

  // Replaces the experts to load, in order and before those above, at the cost
  // of an eviction if need be. One loads at a time, so that a wrong guess
  // holds the link only briefly.
  void SetGuesses(std::span<const ExpertId> ids);

  // Returns nothing if there is no work, or no slot for it.
  std::optional<Read> Take();

  // Reports on a read from `Take`. If that ends a demand, returns its outcome:
  // an error, or a lease, which keeps the expert until it has been used.
  std::optional<absl::StatusOr<Lease>> Finish(const Read& read,
                                              const absl::Status& status);

  // Whether any load has yet to begin.
  bool has_waiting() const {
    return !demands_.empty() || !guesses_.empty() || !background_.empty();
  }
  // Whether some demand cannot begin until a lease ends.
  bool short_of_slots() const {
    return std::ssize(demands_) > table_.available();
  }

 private:
  struct Load {
    ExpertId id;
    int slot = 0;
    bool demanded = false;
    // It began before its demand, so its failure may be out of date.
    bool taken_over = false;
    int taken = 0;  // Matrices.
    int finished = 0;
    absl::Status status;
  };

  Load* NextLoad();
  Load* FindUntaken(bool demanded);
  Load* Begin(ExpertId id, bool demanded);

  SlotTable& table_;
  std::deque<ExpertId> demands_;   // Those that have not begun.
  std::vector<ExpertId> guesses_;  // Last first.
  std::deque<ExpertId> background_;
  std::vector<Load> loads_;  // Those that have begun: about one per reader.
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_LOAD_QUEUE_H_
