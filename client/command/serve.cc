#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <iostream>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/time/time.h"
#include "client/command/launch_plan.h"
#include "client/command/launcher.h"
#include "client/command/verbs.h"

namespace amoeba::client {
namespace {

bool StandardInputHungUp() {
  pollfd input = {.fd = STDIN_FILENO};
  return poll(&input, 1, 0) > 0;
}

}  // namespace

absl::Status Serve(const LaunchOptions& options, bool as_child) {
  ABSL_ASSIGN_OR_RETURN(LaunchPlan plan, PlanLaunch(options));

  // Threads inherit the mask, so these signals reach only the wait below.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);

  const std::string checkpoint = plan.checkpoint;
  Launcher launcher(std::move(plan));
  bool announced = false;
  while (launcher.phase() != Launcher::Phase::kFinished) {
    if (as_child && StandardInputHungUp()) break;
    ABSL_RETURN_IF_ERROR(launcher.Poll());
    if (launcher.phase() == Launcher::Phase::kServing && !announced) {
      std::cout << launcher.address() << '\n';
      if (!launcher.url().empty()) std::cout << launcher.url() << '\n';
      if (as_child) std::cout << checkpoint << '\n';
      std::cout << std::flush;
      announced = true;
    }
    const timespec wait = absl::ToTimespec(launcher.poll_interval());
    if (sigtimedwait(&stop_signals, nullptr, &wait) > 0) launcher.Drain();
  }
  return absl::OkStatus();
}

}  // namespace amoeba::client
