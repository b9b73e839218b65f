#include "coordinator/grpc/watchdog.h"

#include "coordinator/grpc/call.h"

namespace amoeba {
namespace {

using Clock = std::chrono::steady_clock;

constexpr absl::Duration kPeriod = absl::Milliseconds(250);

}  // namespace

Watchdog::Watchdog()
    : thread_([this] {
        while (!stopping_.WaitForNotificationWithTimeout(kPeriod)) Look();
      }) {}

Watchdog::~Watchdog() {
  stopping_.Notify();
  thread_.join();
}

absl::Status Watchdog::Run(grpc::ServerContext& call, Judge judge,
                           absl::FunctionRef<bool()> operation) {
  Watched watched = {call, judge, Clock::now()};
  {
    const absl::MutexLock lock(mutex_);
    watched_.insert(&watched);
  }
  const bool done = operation();
  const absl::MutexLock lock(mutex_);
  watched_.erase(&watched);
  if (!done) watched.verdict.Update(absl::CancelledError());
  return watched.verdict;
}

void Watchdog::Look() {
  const absl::MutexLock lock(mutex_);
  for (Watched* watched : watched_) {
    if (!watched->verdict.ok()) continue;
    watched->verdict =
        watched->judge(absl::FromChrono(Clock::now() - watched->start));
    if (!watched->verdict.ok()) EndCall(watched->call, watched->verdict);
  }
}

}  // namespace amoeba
