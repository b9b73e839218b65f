#ifndef AMOEBA_COORDINATOR_TESTING_FAKE_CLUSTER_H_
#define AMOEBA_COORDINATOR_TESTING_FAKE_CLUSTER_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <random>

#include "coordinator/cluster/coordinator.h"
#include "coordinator/testing/fake_worker.h"
#include "coordinator/testing/workload.h"

namespace amoeba {

// A `Coordinator` with fake workers, a fake clock, and messages that arrive in
// a seeded order. Not thread-safe.
class FakeCluster : private Coordinator::Environment {
 public:
  enum class Health : uint8_t {
    kWell,
    kSlow,     // Answers nothing, but shows progress.
    kStuck,    // Only sends heartbeats.
    kStopped,  // Sends nothing.
    kDead,
  };

  struct Node {
    FakeWorker worker;
    Health health = Health::kWell;
    std::deque<Command> commands;
    std::deque<Report> reports;
    int64_t progress = 0;
    int64_t aborted_epoch = 0;
    std::optional<absl::Status> dismissal;
  };

  explicit FakeCluster(Coordinator::Options options = {}, uint32_t seed = 1,
                       FakeWorker::Model model = FakeWorker::Model::kDecoder);

  // Its pid is its id. Workers are numbered from 1.
  WorkerId Start(FakeWorker worker = {});
  // Starts workers and lets them settle.
  void StartMany(int count, const FakeWorker& worker = {});
  void Kill(WorkerId worker);
  SequenceId Submit(SequenceRequest request);

  // Delivers one message, and returns false if there is none.
  bool DeliverOne();
  void Settle();
  // Settles until this many more steps have committed, or nothing moves.
  void RunSteps(int steps);
  // Lets time pass, with heartbeats and ticks, and settles after each.
  void Wait(absl::Duration duration);
  // Lets time pass as for a coordinator that was suspended.
  void Jump(absl::Duration duration) { now_ += duration; }

  Coordinator& coordinator() { return coordinator_; }
  Node& node(WorkerId worker) { return nodes_.at(worker); }
  const Outcome& outcome(SequenceId id);
  Outcome solo(SequenceId id) const {
    return FakeWorker::Solo(requests_.at(id));
  }

  // Sees each answer before it is sent. It may change it, or kill the worker.
  std::function<void(WorkerId, const Command&, Report&)> on_answer;

 private:
  absl::Time Now() override { return now_; }
  void Send(WorkerId worker, const Command& command) override;
  void Send(WorkerId worker, const Abort& abort) override;

  FakeWorker::Model model_;
  std::mt19937 random_;
  absl::Time now_;
  std::map<WorkerId, Node> nodes_;
  std::map<SequenceId, SequenceRequest> requests_;
  std::map<SequenceId, Outcome> outcomes_;
  Coordinator coordinator_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TESTING_FAKE_CLUSTER_H_
