#ifndef AMOEBA_CACHE_POLICY_LOAD_QUEUE_H_
#define AMOEBA_CACHE_POLICY_LOAD_QUEUE_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "cache/policy/expert_id.h"
#include "cache/policy/slot_table.h"

namespace amoeba {

// Decides what the readers read next. It has no threads and does no I/O; not
// thread-safe.
//
// The unit of work is one matrix, so one miss keeps several readers busy, and a
// needless load delays a demand by one matrix at most. Smaller units were no
// faster. Demands go first. A load takes its slot only when a reader is ready
// for it, which evicts as late as possible.
class LoadQueue {
 public:
  static constexpr int kMatrices = 3;  // Of an expert.

  struct Read {
    ExpertId id;
    int slot = 0;
    int matrix = 0;
    bool demanded = false;
  };

  struct Guess {
    ExpertId id;
    // A sure guess is read as soon as every demand has begun, which keeps the
    // link busy. Another waits for an idle link and takes one reader.
    bool sure = false;
  };

  // `table` outlives the queue, which alone begins and finishes its loads.
  explicit LoadQueue(SlotTable& table) : table_(table) {}

  // Asks for `id`, which is not ready. Takes over its load if one has begun.
  void Demand(ExpertId id);
  // Loads that have begun still finish, but yield no lease.
  void CancelDemands();

  // Replaces the experts to load, in order, into spare slots, while no demand
  // is outstanding. Each is tried once.
  void SetBackground(std::deque<ExpertId> ids);

  // Replaces the experts to load, in order and before those above, at the cost
  // of an eviction if need be.
  void SetGuesses(std::span<const Guess> guesses);
  // Reads no more of the guesses at `layer` that have begun but not been
  // demanded. Their slots become free.
  void AbandonGuesses(int layer);

  // Returns nothing if there is no work, or no slot for it. Begins no load in
  // the background unless told to.
  std::optional<Read> Take(bool background = true);

  // Reports on a read from `Take`. If that ends a demand, returns its outcome:
  // an error, or a lease, which keeps the expert until it has been used.
  std::optional<absl::StatusOr<Lease>> Finish(const Read& read,
                                              const absl::Status& status);

  // Whether any read has yet to begin.
  bool has_waiting() const;
  // Whether some demand cannot begin until a lease ends.
  bool short_of_slots() const {
    return std::ssize(demands_) > table_.available();
  }

 private:
  enum class Reason : uint8_t { kDemand, kSureGuess, kGuess, kBackground };

  struct Load {
    ExpertId id;
    int slot = 0;
    Reason reason = Reason::kDemand;  // For which it began.
    bool demanded = false;
    // It began before its demand, so its failure may be out of date.
    bool taken_over = false;
    int taken = 0;  // Matrices.
    int finished = 0;
    absl::Status status;
  };

  Load* NextLoad(bool background);
  Load* NextGuess();
  Load* NextBackground();
  Load* Begin(ExpertId id, Reason reason);
  bool IsReading() const;

  SlotTable& table_;
  std::deque<ExpertId> demands_;  // Those that have not begun.
  std::vector<Guess> guesses_;    // Last first.
  std::deque<ExpertId> background_;
  std::vector<Load> loads_;  // Those that have begun: about one per reader.
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_POLICY_LOAD_QUEUE_H_
