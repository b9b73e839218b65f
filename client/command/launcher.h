#ifndef AMOEBA_CLIENT_COMMAND_LAUNCHER_H_
#define AMOEBA_CLIENT_COMMAND_LAUNCHER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/client.h"
#include "client/command/child.h"
#include "client/command/launch_plan.h"
#include "client/command/loading_bar.h"

namespace amoeba::client {

// Starts a plan's processes, passes their messages on to standard error, and
// restarts those that die. They are all killed with it. Not thread-safe.
class Launcher {
 public:
  enum class Phase : uint8_t {
    kStarting,
    kServing,
    // Workers need no API key to join a server, but without it nobody here can
    // learn whether they have.
    kUnconfirmed,
    kDraining,
    kFinished,
  };

  explicit Launcher(LaunchPlan plan);
  // Gives workers that have something to save a moment to.
  ~Launcher();

  // Polls until `client` can be used, and then while `use` runs on another
  // thread.
  absl::Status Supervise(absl::FunctionRef<absl::Status()> use);

  // Does whatever is due; call it again after `poll_interval`. The calling
  // thread must outlive the need for the processes. An error is final.
  absl::Status Poll();
  absl::Duration poll_interval() const;

  // Lets open requests end, which leads to `kFinished`. If there can be none,
  // or on a second call, that is at once.
  void Drain();

  Phase phase() const { return phase_; }
  // The coordinator's HOST:PORT, known from `kServing` on.
  const std::string& address() const { return address_; }
  // Its HTTP front, likewise. Empty when joining.
  const std::string& url() const { return url_; }
  // Connected to it, from `kServing` on.
  const Client& client() const { return client_; }

 private:
  struct Process {
    // Sets the time of its next start.
    void BackOff(absl::Duration most);

    Child::Options options;
    // Null before the start, between restarts and once retired.
    std::unique_ptr<Child> child;
    // When it started, or when it is due to.
    absl::Time start_time = absl::InfinitePast();
    absl::Duration back_off;
    bool retired = false;
    // When it was last seen to be alive and not stopped.
    absl::Time last_running;
    std::string held_messages;
    absl::Time held_since;
  };

  void RelayMessages(Process& process);
  absl::Status PollCoordinator();
  absl::Status OnCoordinatorEnd();
  absl::Status PollWorker(Process& worker);
  absl::Status OnWorkerEnd(Process& worker);
  bool IsDue(const Process& worker, absl::Time now) const;
  bool IsEvicted(const Process& worker) const;
  absl::Status PollStartUp();

  Phase phase_ = Phase::kStarting;
  const bool workers_save_;
  std::string announcement_;  // What the coordinator has printed so far.
  bool announced_ = false;    // It listens.
  int failed_restarts_ = 0;
  std::string address_;  // Empty until the coordinator listens.
  std::string url_;
  const Client client_;
  std::optional<Process> coordinator_;
  std::vector<Process> workers_;
  bool worker_refused_ = false;
  LoadingBar bar_;
};

}  // namespace amoeba::client

#endif  // AMOEBA_CLIENT_COMMAND_LAUNCHER_H_
