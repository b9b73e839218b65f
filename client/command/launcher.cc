#include "client/command/launcher.h"

#include <glog/logging.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <iostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/environment.h"

namespace amoeba::client {
namespace {

// A worker's exit status when it was refused or cannot load the model.
constexpr int kHopeless = 2;

constexpr absl::Duration kLeastBackOff = absl::Milliseconds(100);
// Well below the time that requests wait for a worker, even if the coordinator
// cannot be asked whether any is left.
constexpr absl::Duration kMostBackOff = absl::Seconds(10);
constexpr absl::Duration kMostCoordinatorBackOff = absl::Seconds(1);
constexpr absl::Duration kMostBackOffWithNoWorker = absl::Milliseconds(400);
// A worker that ran for this long starts its back-off afresh.
constexpr absl::Duration kSteadyRun = absl::Seconds(60);
// How long a worker may stay stopped if the coordinator cannot be asked.
constexpr absl::Duration kLongestStop = absl::Seconds(30);
constexpr absl::Duration kStatusTimeout = absl::Seconds(1);
// One fault at start-up makes every process complain. Their messages are held
// for this long, so that only those of the first to exit are shown.
constexpr absl::Duration kHoldTime = absl::Seconds(1);
// Restarts of the coordinator in a row that may fail before it listens.
constexpr int kMostFailedRestarts = 5;
constexpr absl::Duration kSaveTime = absl::Seconds(3);

const WorkerStatus* FindWorker(const ServerStatus& status, const Child& child) {
  const std::string host = HostName();
  const auto found =
      std::ranges::find_if(status.workers, [&](const WorkerStatus& worker) {
        return worker.pid == child.pid() && worker.host == host;
      });
  return found != status.workers.end() ? &*found : nullptr;
}

// Neighbours with the same memory plan share one copy of it.
void PrintPlans(const std::vector<const WorkerStatus*>& workers) {
  for (size_t i = 0; i < workers.size(); ++i) {
    const WorkerStatus& worker = *workers[i];
    const std::string part =
        worker.state == "standby" ? "standing by" : worker.part;
    std::cerr << absl::StrFormat(
        "Worker %d: %s (%s), %d thread%s%s%s\n", worker.pid, worker.device,
        worker.instruction_set, worker.threads, worker.threads == 1 ? "" : "s",
        part.empty() ? "" : ", ", part);
    if (i + 1 == workers.size() ||
        workers[i + 1]->memory_plan != worker.memory_plan) {
      for (const std::string_view line :
           absl::StrSplit(worker.memory_plan, '\n', absl::SkipEmpty())) {
        std::cerr << "  " << line << '\n';
      }
    }
  }
}

// Gives the flag --NAME-port the port that ends `address`.
void KeepPort(std::string_view name, std::string_view address,
              Child::Options& coordinator) {
  const std::string flag = absl::StrCat(name, "-port");
  std::erase_if(coordinator.argv, [&](const std::string& argument) {
    return argument.starts_with(absl::StrCat("--", flag, "="));
  });
  AddFlag(coordinator, flag, address.substr(address.rfind(':') + 1));
}

}  // namespace

Launcher::Launcher(LaunchPlan plan)
    : workers_save_(plan.workers_save),
      client_(plan.target, plan.api_key, plan.coordinator ? "" : plan.tls_ca) {
  for (Child::Options& worker : plan.workers) {
    workers_.push_back({.options = std::move(worker)});
  }
  if (plan.coordinator) {
    coordinator_ = Process{.options = *std::move(plan.coordinator)};
  } else {
    address_ = std::move(plan.target);
  }
}

Launcher::~Launcher() {
  if (!workers_save_ || !coordinator_ || !coordinator_->child) return;
  // Workers save when their session ends, so the coordinator must go first.
  if (phase_ == Phase::kServing) Drain();
  if (phase_ != Phase::kDraining && !coordinator_->child->ExitedWith(0)) return;
  const absl::Time deadline = absl::Now() + kSaveTime;
  for (Process& worker : workers_) {
    while (worker.child && !worker.child->ended() && absl::Now() < deadline) {
      absl::SleepFor(poll_interval());
      worker.child->Poll();
      RelayMessages(worker);
    }
  }
}

absl::Status Launcher::Supervise(absl::FunctionRef<absl::Status()> use) {
  ABSL_RETURN_IF_ERROR(Poll());
  while (phase_ == Phase::kStarting) {
    absl::SleepFor(poll_interval());
    ABSL_RETURN_IF_ERROR(Poll());
  }
  // Children die with the thread that started them, so this one must poll.
  std::future<absl::Status> result = std::async(std::launch::async, use);
  absl::Status status;
  while (status.ok() && result.wait_for(absl::ToChronoMilliseconds(
                            poll_interval())) == std::future_status::timeout) {
    status = Poll();
  }
  if (status.ok()) status = Poll();  // For the last of the children's messages.
  LOG_IF(ERROR, !status.ok()) << status.message();
  return result.get();
}

absl::Duration Launcher::poll_interval() const {
  const bool steady =
      phase_ == Phase::kServing || phase_ == Phase::kUnconfirmed;
  return absl::Milliseconds(steady ? 50 : 3);
}

void Launcher::Drain() {
  if (phase_ == Phase::kServing && coordinator_ && coordinator_->child) {
    coordinator_->child->Signal(SIGTERM);
    phase_ = Phase::kDraining;
  } else {
    phase_ = Phase::kFinished;
  }
}

absl::Status Launcher::Poll() {
  if (coordinator_) {
    ABSL_RETURN_IF_ERROR(PollCoordinator());
  }
  if (phase_ == Phase::kFinished) return absl::OkStatus();
  for (Process& worker : workers_) ABSL_RETURN_IF_ERROR(PollWorker(worker));
  if (address_.empty()) return absl::OkStatus();
  if (!coordinator_ && std::ranges::all_of(workers_, &Process::retired)) {
    phase_ = Phase::kFinished;
    if (worker_refused_) return absl::AbortedError("no worker is left");
  }
  return phase_ == Phase::kStarting ? PollStartUp() : absl::OkStatus();
}

void Launcher::RelayMessages(Process& process) {
  const absl::Time now = absl::Now();
  if (process.held_messages.empty()) process.held_since = now;
  process.held_messages += process.child->TakeErrors();
  // Libraries log to standard output too, but ours is kept for results.
  if (announced_ || !coordinator_ || &process != &*coordinator_)
    process.held_messages += process.child->TakeOutput();
  if (!process.held_messages.empty() &&
      (phase_ != Phase::kStarting || process.child->ended() ||
       now - process.held_since > kHoldTime)) {
    bar_.Erase();
    std::cerr << std::exchange(process.held_messages, "");
  }
}

void Launcher::Process::BackOff(absl::Duration most) {
  const absl::Time now = absl::Now();
  back_off = now - start_time > kSteadyRun
                 ? kLeastBackOff
                 : std::clamp(2 * back_off, kLeastBackOff, most);
  start_time = now + back_off;
}

absl::Status Launcher::PollCoordinator() {
  std::unique_ptr<Child>& child = coordinator_->child;
  if (!child) {
    const absl::Time now = absl::Now();
    if (now < coordinator_->start_time) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(child, Child::Start(coordinator_->options));
    coordinator_->start_time = now;
  }
  child->Poll();
  RelayMessages(*coordinator_);
  if (child->ended()) return OnCoordinatorEnd();
  if (announced_) return absl::OkStatus();
  // Its address and its URL, a line each.
  announcement_ += child->TakeOutput();
  const std::vector<std::string> lines = absl::StrSplit(announcement_, '\n');
  if (lines.size() <= 2) return absl::OkStatus();
  announced_ = true;
  failed_restarts_ = 0;
  if (!address_.empty()) return absl::OkStatus();
  address_ = lines[0];
  url_ = lines[1];
  // For those that may follow it.
  KeepPort("grpc", address_, coordinator_->options);
  KeepPort("http", url_, coordinator_->options);
  coordinator_->options.argv.emplace_back("--restarted");
  return absl::OkStatus();
}

absl::Status Launcher::OnCoordinatorEnd() {
  std::unique_ptr<Child>& child = coordinator_->child;
  const std::string what = "the coordinator " + child->DescribeEnd();
  const bool drained = child->ExitedWith(0) && phase_ != Phase::kStarting;
  if (drained || phase_ != Phase::kServing ||
      (!announced_ && ++failed_restarts_ == kMostFailedRestarts)) {
    phase_ = Phase::kFinished;
    return drained ? absl::OkStatus() : absl::AbortedError(what);
  }
  child.reset();
  announced_ = false;
  announcement_.clear();
  coordinator_->BackOff(kMostCoordinatorBackOff);
  LOG(WARNING) << what << "; restarting it in " << coordinator_->back_off;
  return absl::OkStatus();
}

absl::Status Launcher::PollWorker(Process& worker) {
  const absl::Time now = absl::Now();
  if (!worker.child) {
    if (!IsDue(worker, now)) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(worker.child, Child::Start(worker.options));
    worker.start_time = worker.last_running = now;
  }
  // Until it listens, a fault that both meet is the coordinator's to report.
  if (address_.empty()) return absl::OkStatus();
  worker.child->Poll();
  RelayMessages(worker);
  if (worker.child->ended()) return OnWorkerEnd(worker);
  if (!worker.child->stopped()) {
    worker.last_running = now;
  } else if (IsEvicted(worker)) {
    // It still holds its memory, so its replacement could not have any.
    worker.child->Signal(SIGKILL);
  }
  return absl::OkStatus();
}

bool Launcher::IsDue(const Process& worker, absl::Time now) const {
  if (worker.retired) return false;
  if (now >= worker.start_time) return true;
  if (now < worker.start_time - worker.back_off + kMostBackOffWithNoWorker)
    return false;
  const absl::StatusOr<ServerStatus> status = client_.GetStatus(kStatusTimeout);
  return status.ok() && status->workers.empty();
}

bool Launcher::IsEvicted(const Process& worker) const {
  const absl::StatusOr<ServerStatus> status = client_.GetStatus(kStatusTimeout);
  return status.ok() ? FindWorker(*status, *worker.child) == nullptr
                     : absl::Now() - worker.last_running > kLongestStop;
}

absl::Status Launcher::OnWorkerEnd(Process& worker) {
  const std::unique_ptr<Child> child = std::move(worker.child);
  const std::string what =
      absl::StrCat("worker ", child->pid(), " ", child->DescribeEnd());
  const bool hopeless = child->ExitedWith(kHopeless);
  if (phase_ == Phase::kStarting && (hopeless || coordinator_)) {
    return absl::AbortedError(what + " while starting");
  }
  // Beside a coordinator that is not leaving, status 0 is no dismissal.
  const bool dismissed =
      child->ExitedWith(0) && (!coordinator_ || phase_ == Phase::kDraining);
  if (hopeless || dismissed) {
    worker.retired = true;
    worker_refused_ |= hopeless;
    LOG_IF(WARNING, hopeless) << what << " and will not be restarted";
    return absl::OkStatus();
  }
  worker.BackOff(kMostBackOff);
  LOG_IF(WARNING, !child->ExitedWith(0))
      << what << "; restarting it in " << worker.back_off
      << (worker.back_off > kMostBackOffWithNoWorker
              ? ", or sooner if no worker is left"
              : "");
  return absl::OkStatus();
}

absl::Status Launcher::PollStartUp() {
  const absl::StatusOr<ServerStatus> status = client_.GetStatus(kStatusTimeout);
  if (absl::IsUnavailable(status.status())) return absl::OkStatus();
  if (!coordinator_ && absl::IsUnauthenticated(status.status())) {
    std::cerr << "Joining " << address_
              << ". Without its --api-key, the result cannot be shown here.\n";
    phase_ = Phase::kUnconfirmed;
    return absl::OkStatus();
  }
  ABSL_RETURN_IF_ERROR(status.status());
  if (status->state == "failed") return absl::AbortedError(status->detail);

  bar_.Show(status->loaded_fraction);
  std::vector<const WorkerStatus*> ours;
  for (const Process& worker : workers_) {
    const WorkerStatus* found =
        worker.child ? FindWorker(*status, *worker.child) : nullptr;
    if (found == nullptr ||
        (found->state != "ready" && found->state != "standby"))
      return absl::OkStatus();
    ours.push_back(found);
  }
  if (status->state != "ready") return absl::OkStatus();
  bar_.Erase();
  PrintPlans(ours);
  phase_ = Phase::kServing;
  return absl::OkStatus();
}

}  // namespace amoeba::client
