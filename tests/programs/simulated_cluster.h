#ifndef AMOEBA_TESTS_PROGRAMS_SIMULATED_CLUSTER_H_
#define AMOEBA_TESTS_PROGRAMS_SIMULATED_CLUSTER_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "coordinator/cluster/coordinator.h"
#include "coordinator/testing/workload.h"
#include "worker/memory/memory_plan.h"
#include "worker/transport/fake_nccl.h"
#include "worker/transport/in_process.h"

namespace amoeba {

// A real `Coordinator` on the caller's thread, and real workers on a thread
// each. The coordinator's clock stands still unless a fault needs a timeout,
// and all steps seem to take as long, so a busy machine does not change what is
// tested. One thread drives it.
class SimulatedCluster : private Coordinator::Environment {
 public:
  struct Options {
    Coordinator::Options coordinator;
    InProcessNetwork::Options network;
    bool deferred = false;  // Runs the back end in a seeded legal order.
    // The same, on devices with their own memory that talk over a fake NCCL.
    bool on_devices = false;
    // If set, makes the back ends instead.
    std::function<std::unique_ptr<Backend>()> make_gpu;
  };

  // `spec` outlives the cluster.
  SimulatedCluster(const ModelSpec& spec, const Options& options);
  ~SimulatedCluster() override;

  void Start(const MemoryRequest& memory);
  SequenceId Submit(SequenceRequest request);
  void Cancel(SequenceId id);

  // Delivers this many reports, or fewer if all falls quiet.
  void Run(int64_t reports);
  // Runs until no worker has anything left to do or to say.
  void Settle();

  // The same, and lets time pass until the server is ready again.
  void Recover();

  void Kill(WorkerId worker);
  // Starts another. The workers join that, and open requests are continued on
  // it once it is ready, as a client would.
  void KillCoordinator();
  // As SIGSTOP. Returns once the worker has been evicted.
  void Stop(WorkerId worker);
  // Cuts its activation traffic, until a worker is evicted or all falls quiet.
  void Partition(WorkerId worker);
  void FailExchange(WorkerId worker, int nth);
  void FailNextRead(WorkerId worker);
  // Of a KV page, to or from its spill slots.
  void FailMove(WorkerId worker, int nth);

  // With the workers' latest figures.
  ServerStatus Status();
  std::vector<WorkerId> workers() const;
  const Outcome& outcome(SequenceId id);
  Coordinator& coordinator() { return *coordinator_; }
  int read_errors() const { return read_errors_; }

 private:
  class Node;

  absl::Time Now() override { return now_; }
  void Send(WorkerId worker, const Command& command) override;
  void Send(WorkerId worker, const Abort& abort) override;

  // Returns false if no report came within `patience`.
  bool DeliverOne(absl::Duration patience);
  void Greet(WorkerId worker);
  void Resume();
  void PassASecond();
  void SendHeartbeats();

  const ModelSpec& spec_;
  const Options options_;
  absl::Time now_;
  InProcessNetwork network_;
  FakeNccl nccl_;
  std::optional<Coordinator> coordinator_;
  WorkerId last_worker_ = 0;
  SequenceId last_sequence_ = 0;
  WorkerId stopped_ = 0;
  int read_errors_ = 0;
  std::map<SequenceId, SequenceRequest> requests_;  // But for cancelled ones.
  std::map<SequenceId, Outcome> outcomes_;
  bool resuming_ = false;

  absl::Mutex mutex_;  // Also guards the nodes' commands.
  std::deque<std::pair<WorkerId, Report>> reports_;
  int64_t unfinished_commands_ = 0;
  std::map<WorkerId, std::unique_ptr<Node>> nodes_;
};

}  // namespace amoeba

#endif  // AMOEBA_TESTS_PROGRAMS_SIMULATED_CLUSTER_H_
