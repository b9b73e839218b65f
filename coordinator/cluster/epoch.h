#ifndef AMOEBA_COORDINATOR_CLUSTER_EPOCH_H_
#define AMOEBA_COORDINATOR_CLUSTER_EPOCH_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/scheduling/sequence.h"
#include "model/protocol/control.h"

namespace amoeba {

// One set of ranks, and how far they have come in connecting to each other. Not
// thread-safe.
class Epoch {
 public:
  enum class Phase : uint8_t {
    kGathering,   // Waits for each rank's `Endpoint`.
    kConnecting,  // Waits for each rank's `Formed`.
    kFormed,
    kOver,  // It failed, or has no ranks.
  };

  // A rank that has to go before the others can connect.
  struct Culprit {
    WorkerId worker = 0;
    std::string reason;              // Follows its name.
    std::vector<WorkerId> accusers;  // Those that could not reach it.
  };

  Epoch() = default;
  Epoch(int64_t number, std::vector<WorkerId> ranks);

  // Each returns whether that was the last answer of its phase. They ignore
  // what belongs to another epoch or phase, or comes from an outsider.
  bool Record(WorkerId worker, const Endpoint& endpoint);
  bool Record(WorkerId worker, const Formed& formed);
  void End() { phase_ = Phase::kOver; }

  // The ranks whose answer this phase still lacks.
  std::vector<WorkerId> Awaited() const;
  // After a failed connection: a rank with an error of its own, or else the one
  // that most others could not reach. Of equals it is the newest, which has the
  // least to lose.
  Culprit FindCulprit() const;
  // Whether any rank had more to report than that it was interrupted.
  bool has_evidence() const;

  int64_t number() const { return number_; }
  Phase phase() const { return phase_; }
  const std::vector<WorkerId>& ranks() const { return ranks_; }
  const std::vector<std::string>& addresses() const { return addresses_; }
  std::optional<int32_t> RankOf(WorkerId worker) const;

 private:
  // The rank, if this is its first answer in `phase` of this epoch.
  std::optional<int32_t> Accept(WorkerId worker, int64_t epoch, Phase phase);

  int64_t number_ = 0;
  Phase phase_ = Phase::kOver;
  std::vector<WorkerId> ranks_;
  std::vector<bool> answered_;
  std::vector<std::string> addresses_;
  std::vector<Formed> reports_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CLUSTER_EPOCH_H_
