#ifndef AMOEBA_COORDINATOR_SERVING_ENGINE_H_
#define AMOEBA_COORDINATOR_SERVING_ENGINE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "coordinator/cluster/coordinator.h"
#include "coordinator/cluster/metrics.h"
#include "coordinator/generation/generation.h"
#include "coordinator/generation/output_builder.h"
#include "coordinator/generation/request_builder.h"
#include "coordinator/serving/allowance.h"
#include "coordinator/serving/guide.h"
#include "coordinator/serving/inbox.h"

namespace amoeba {

class Job;

// The way to one worker. Its methods must neither block nor call the engine.
class WorkerLink {
 public:
  virtual ~WorkerLink() = default;

  // A `Dismissal` is the last call.
  virtual void Send(const Command& command) = 0;
  virtual void Send(const Abort& abort) = 0;
};

// Serves a model to any number of fronts. Thread-safe.
//
// It is a `Coordinator` behind a lock. Events run on the thread that brings
// them, so the thread that delivers a step's last result also sends the next
// plan. The engine's own thread only checks timeouts. Text is made and taken
// apart on the clients' threads, outside the lock.
class Engine : private Coordinator::Environment {
 public:
  struct Options {
    Coordinator::Options coordinator;
    // For all requests in flight, on every front.
    int64_t allowance_bytes = int64_t{512} << 20;
    // Each has a thread in its front.
    int max_open_requests = 1024;
    // Of all the prompts that are queued or running.
    int max_open_prompts = 4096;
    int64_t max_open_prompt_tokens = int64_t{4} << 20;
    // How far one request's reader may fall behind.
    int64_t max_unread_tokens = 32768;
    // If unset, output cannot be constrained.
    std::function<std::unique_ptr<GuideMaker>(
        std::function<GrammarVocabulary()>)>
        make_guide_maker;
  };

  Engine(const ModelSpec& spec, RequestBuilder builder, Options options);
  // Every `Job` must be gone by now.
  ~Engine() override;

  // Accepts all of the prompts or none.
  absl::StatusOr<std::unique_ptr<Job>> Submit(std::span<const Prompt> prompts,
                                              GenerationParams params);

  WorkerId Connect(std::shared_ptr<WorkerLink> link);
  void OnReport(WorkerId worker, Report report);
  void OnHeartbeat(WorkerId worker, const Heartbeat& heartbeat);
  void Disconnect(WorkerId worker);

  // Accepts no more requests, but goes on with those that are open.
  void Drain();
  // Fails the open requests and dismisses every worker.
  void Shutdown();

  ServerStatus status() const;
  // 0 while the model loads.
  int max_seq_length() const;
  // Those with a `Job`, whether or not it still has anything to compute.
  int open_requests() const { return open_requests_; }
  const RequestBuilder& builder() const { return builder_; }
  Metrics& metrics() { return metrics_; }
  Allowance& allowance() { return allowance_; }
  // Calls `watcher` now and at each change, with the lock held. Replaces the
  // previous one.
  void WatchState(std::function<void(ServerState)> watcher);

 private:
  friend class Job;

  struct OpenSequence {
    Inbox* inbox = nullptr;
    int64_t prompt_tokens = 0;
  };

  absl::Time Now() override;
  void Send(WorkerId worker, const Command& command) override;
  void Send(WorkerId worker, const Abort& abort) override;

  // Runs `event` under the lock, and passes on what came of it.
  template <typename Event>
  void Apply(Event event);
  // Gives each of `requests`, which are by prompt and choice, its constraint.
  absl::Status Constrain(std::span<const Prompt> prompts,
                         std::span<SequenceRequest> requests, Job& job);
  absl::Status CheckFitsQueue(int64_t prompts, int64_t tokens) const;
  absl::Status CheckRoom(int64_t prompts, int64_t tokens) const;
  void Deliver();
  void Close(SequenceId id);
  void Cancel(SequenceId first, int64_t count);

  const RequestBuilder builder_;
  const Options options_;
  Metrics metrics_;
  Allowance allowance_;
  const std::unique_ptr<GuideMaker> guide_maker_;
  std::atomic<int> open_requests_ = 0;

  mutable absl::Mutex mutex_;
  Coordinator coordinator_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<WorkerId, std::shared_ptr<WorkerLink>> links_
      ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<SequenceId, OpenSequence> open_ ABSL_GUARDED_BY(mutex_);
  int64_t open_prompt_tokens_ ABSL_GUARDED_BY(mutex_) = 0;
  WorkerId next_worker_ ABSL_GUARDED_BY(mutex_) = 1;
  SequenceId next_sequence_ ABSL_GUARDED_BY(mutex_) = 1;
  ServerState state_ ABSL_GUARDED_BY(mutex_) = ServerState::kLoading;
  std::function<void(ServerState)> watcher_ ABSL_GUARDED_BY(mutex_);

  absl::Notification stopping_;
  std::thread ticker_;
};

// An accepted request. Destroying it cancels whatever is unfinished. Not
// thread-safe.
class Job {
 public:
  ~Job();

  // Waits for output, and returns at most one part for each prompt. It may
  // return none, and does after `timeout`. An error ends the job.
  absl::StatusOr<std::vector<Generation>> Next(absl::Duration timeout);

  // Before any part: the seed of a lone prompt that samples.
  std::optional<uint64_t> seed() const {
    return std::ssize(outputs_) == params_.choices ? outputs_[0].seed()
                                                   : std::nullopt;
  }

  // Whether every prompt's last part has been returned.
  bool done() const { return unfinished_ == 0; }

  // Gives every part to `emit`, until that or the job fails. Also while nothing
  // comes, it asks `client_left` now and then, and gives kCancelled if so.
  absl::Status Run(absl::FunctionRef<bool()> client_left,
                   absl::FunctionRef<absl::Status(const Generation&)> emit);

 private:
  friend class Engine;

  Job(Engine& engine, GenerationParams params);

  Engine& engine_;
  const GenerationParams params_;
  Allowance::Hold hold_;  // For all but the unread output.
  Inbox inbox_;
  std::vector<std::unique_ptr<Guide>> guides_;
  std::vector<OutputBuilder> outputs_;  // By `prompt_index`.
  SequenceId first_id_ = 0;             // Of consecutive ids; 0 until accepted.
  int64_t unfinished_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SERVING_ENGINE_H_
