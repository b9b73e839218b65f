#ifndef AMOEBA_COORDINATOR_CLUSTER_COORDINATOR_H_
#define AMOEBA_COORDINATOR_CLUSTER_COORDINATOR_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "coordinator/cluster/epoch.h"
#include "coordinator/cluster/rebalancer.h"
#include "coordinator/cluster/roster.h"
#include "coordinator/cluster/server_status.h"
#include "coordinator/cluster/team.h"
#include "coordinator/scheduling/scheduler.h"
#include "coordinator/scheduling/sequence.h"
#include "model/protocol/control.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// The coordinator's side of the protocol in model/protocol/control.h, as a
// state machine with no thread, clock or wire in it. Not thread-safe.
//
// One step is in flight, or one for each stage of a pipeline. A step commits
// when every rank has answered. Any trouble ends the epoch and drops the steps.
// The workers that are left then form the next epoch, and so do they all when
// one joins, or when a long step is interrupted for a new request.
//
// To the scheduler, a `Team` is a single home, which is lost with any of its
// workers.
class Coordinator {
 public:
  // The outside world. Its methods must neither block nor call back.
  class Environment {
   public:
    virtual ~Environment() = default;

    virtual absl::Time Now() = 0;  // Never goes back.
    // A `Dismissal` is the last that a worker is sent.
    virtual void Send(WorkerId worker, const Command& command) = 0;
    virtual void Send(WorkerId worker, const Abort& abort) = 0;
  };

  struct Options {
    std::string build;
    int workers = 1;         // To wait for at start.
    int max_seq_length = 0;  // 0 is the most that those can all hold.
    int max_batch_size = 64;
    bool prefix_cache = true;
    bool speculation = true;
    // How long a step with prefill should take while other requests wait.
    absl::Duration pace = absl::Milliseconds(700);
    absl::Duration heartbeat_timeout = absl::Seconds(3);
    // For work that shows no progress, however long it has run.
    absl::Duration stall_timeout = absl::Seconds(30);
    // For the first exchange. Above the workers' own limit for it.
    absl::Duration connect_timeout = absl::Seconds(10);
    // How long requests wait when too few workers are left to serve.
    absl::Duration worker_wait = absl::Seconds(30);
    Rebalancer::Options rebalancing;
    WeightsCheck check_weights;  // If unset, fingerprints are compared.
    Team::Options team;
    // It takes over from a coordinator that died. It then waits no longer than
    // `heartbeat_timeout` for the last of `workers`, and outlives their loss.
    bool restarted = false;
  };

  // `environment` outlives the coordinator; `spec` need not.
  Coordinator(const ModelSpec& spec, Options options, Environment& environment);

  // Whatever comes from a worker that was dismissed is ignored.
  void OnReport(WorkerId worker, Report report);
  void OnHeartbeat(WorkerId worker, const Heartbeat& heartbeat);
  void OnDisconnect(WorkerId worker);
  // Checks the timeouts. Call it several times in each `heartbeat_timeout`.
  void Tick();
  // A `Constraint` that gave no mask has one now.
  void OnMaskReady() { Advance(); }

  // Whether requests may be submitted now, and if not, why.
  absl::Status CheckAccepting() const;
  void Submit(std::vector<SequenceRequest> requests);
  void Cancel(SequenceId id) { scheduler_.Cancel(id); }
  // What has happened to the sequences since the last call.
  std::vector<SequenceUpdate> TakeUpdates() { return scheduler_.TakeUpdates(); }

  // Accepts no more requests, but goes on with those that are open.
  void Drain() { draining_ = true; }
  // Fails the open requests and dismisses every worker.
  void Shutdown();

  ServerState state() const;
  ServerStatus status() const;
  int max_seq_length() const { return roster_.max_seq_length(); }

 private:
  struct Step {
    int64_t number = 0;
    absl::Time started_at;
    std::vector<std::optional<size_t>>
        samples_due;  // By rank, until it answers.
    std::vector<StepResult> results;
  };

  void Greet(WorkerId worker, const Hello& hello);
  void Handle(Member& member, const Hello& hello);
  void Handle(Member& member, Loaded loaded);
  void Handle(Member& member, const Failure& failure);
  void Handle(Member& member, const Endpoint& endpoint);
  void Handle(Member& member, const Formed& formed);
  void Handle(Member& member, const Verdict& verdict);
  void Handle(Member& member, StepResult result);

  // Does whatever has become possible. Every event ends with it.
  void Advance();
  // Sends the welcomes or inquiries that are due.
  void Staff();
  void AdoptSeats();
  std::vector<WorkerId> LoadedRanks() const;
  void OpenEpoch(std::vector<WorkerId> ranks);
  void BeginServing();
  void AddHome(WorkerId home, const Loaded& loaded);
  // Each makes the next `placement_`.
  void PlaceShards();
  void PlaceTeam(const Loaded& loaded);
  // Returns whether there was anything to run.
  bool StartStep();
  void CommitStep();
  void CheckWorkers(absl::Time now);
  void CheckProgress(absl::Time now);

  // `reason` has a message that follows the worker's name.
  void Evict(WorkerId worker, const absl::Status& reason);
  void DisbandTeam();
  bool is_short_of_workers() const;
  void BreakEpoch(std::string cause);
  void Close(const absl::Status& status);
  void Broadcast(const Command& command);
  std::string Detail() const;

  Options options_;
  Environment& environment_;
  int vocab_size_;
  int page_groups_;
  Roster roster_;
  Scheduler scheduler_;
  Rebalancer rebalancer_;
  Team team_;
  WorkerId team_home_ = 0;  // 0 while the scheduler has none.
  Loaded team_loaded_;

  Epoch epoch_;
  int blind_retries_ = 0;  // Failed connections in a row that blamed nobody.
  // Of the last epoch that formed.
  std::vector<WorkerId> placed_ranks_;
  Placement placement_;
  std::vector<double> speeds_;
  int max_rows_ = 0;
  int depth_ = 1;

  std::deque<Step> steps_;  // Oldest first.
  int64_t last_step_ = 0;
  int64_t committed_steps_ = 0;
  absl::Time committed_at_;
  absl::Duration step_time_;
  absl::Duration worker_time_;

  absl::Time ticked_at_;
  absl::Time greeted_at_;     // The latest worker.
  absl::Time waiting_since_;  // For the answers of this phase or step.
  absl::Time staffed_at_;     // When a worker was last seen to serve or load.
  std::string trouble_;       // Why the server is recovering.
  bool draining_ = false;
  std::optional<absl::Status> closed_;  // An error if the start failed.
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CLUSTER_COORDINATOR_H_
