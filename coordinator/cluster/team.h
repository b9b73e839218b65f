#ifndef AMOEBA_COORDINATOR_CLUSTER_TEAM_H_
#define AMOEBA_COORDINATOR_CLUSTER_TEAM_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "coordinator/cluster/roster.h"
#include "model/protocol/control.h"
#include "model/spec/division.h"

namespace amoeba {

// Decides which worker holds which part of a model that is divided by tensors
// or by layers. Not thread-safe.
//
// A seating is first proposed to its workers, and is adopted only if each finds
// that its part fits. A vacant seat goes to a worker that stands by. If none
// comes soon, the survivors divide the model among fewer, until one does.
class Team {
 public:
  struct Options {
    int tensor_size = 1;
    int stages = 1;
    // Dividing again empties every cache, so a quick restart is worth this.
    absl::Duration replacement_wait = absl::Seconds(5);

    int size() const { return tensor_size * stages; }
  };

  struct Seat {
    WorkerId worker = 0;  // 0 if it is vacant.
    ModelPart part;
  };
  using Members = std::map<WorkerId, Member>;

  // The sizes must suit `spec`.
  Team(const ModelSpec& spec, const Options& options)
      : divisions_(spec), options_(options) {}

  // If not, workers hold the whole model and share only the experts.
  bool enabled() const { return options_.size() > 1; }

  // Returns the seats of a new proposal, whose workers must each be asked, or
  // nothing.
  std::span<const Seat> Propose(const Members& members, absl::Time now);
  int64_t proposal() const { return proposal_; }
  absl::Time proposed_at() const { return proposed_at_; }
  // The workers that have yet to answer it.
  const std::vector<WorkerId>& awaited() const { return awaited_; }

  enum class Outcome : uint8_t {
    kNone,
    kAdopted,
    kUnfit,     // The worker cannot take a seat that it was needed for.
    kDeclined,  // The team stays as it is until its members change.
  };
  Outcome Record(WorkerId worker, const Verdict& verdict);
  // Returns whether it had a seat.
  bool Remove(WorkerId worker, absl::Time now);

  const std::vector<Seat>& seats() const { return seats_; }
  const Seat* SeatOf(WorkerId worker) const;
  bool complete() const;
  // By seat, once all have loaded, and until then empty.
  std::vector<WorkerId> Ranks(const Members& members) const;

 private:
  // The largest team that `workers` allow, with no wider a tensor group than
  // was asked for.
  Options Largest(int workers) const;
  std::vector<Seat> Arrange(const Options& sizes, const Members& members) const;

  const Divisions divisions_;
  const Options options_;
  std::vector<Seat> seats_;
  absl::Time broken_at_;

  int64_t proposal_ = 0;
  std::vector<Seat> proposed_;
  std::vector<WorkerId> awaited_;
  absl::Time proposed_at_;
  std::vector<WorkerId> candidates_;  // The members when it was made.
  bool declined_ = false;
};

// What a team can do as a whole, which is what each of its workers can.
Loaded Combined(std::span<const Loaded* const> workers);
// Their answers to one step, as that of a lone worker.
StepResult Combined(std::span<StepResult> results);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CLUSTER_TEAM_H_
