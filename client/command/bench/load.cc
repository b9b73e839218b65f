#include "client/command/bench/load.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <latch>
#include <thread>

#include "absl/synchronization/mutex.h"

namespace amoeba::client::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Workers send their counters with their heartbeats, five times a second.
constexpr Seconds kCounterLag(1);

Outcome Send(const Workload& workload, int index, Target& target,
             Clock::time_point origin) {
  const auto now = [origin] { return Seconds(Clock::now() - origin).count(); };
  Outcome outcome;
  outcome.start = now();
  if (!workload.arrivals.empty()) {
    outcome.start = workload.arrivals[index];
    std::this_thread::sleep_until(origin + Seconds(outcome.start));
  }
  outcome.tokens = target.Generate(
      workload.request(index), [&] { outcome.token_times.push_back(now()); });
  outcome.end = now();
  return outcome;
}

CacheCounters Growth(CacheCounters before, const CacheCounters& after) {
  CacheCounters growth;
  for (const auto& [tier, uses] : after) {
    const CacheUses more = {uses.hits - before[tier].hits,
                            uses.misses - before[tier].misses};
    // A worker that was lost took its counts with it.
    if (more.hits >= 0 && more.misses >= 0) growth[tier] = more;
  }
  return growth;
}

}  // namespace

Measurement RunLoad(const Workload& workload, Target& target,
                    absl::FunctionRef<void(float)> on_progress) {
  const CacheCounters before = target.ReadCacheCounters();
  Measurement measurement = {std::vector<Outcome>(workload.count)};
  std::atomic<int> next = 0;
  absl::Mutex mutex;
  int ended = 0;
  // The clock starts once all the threads exist.
  std::latch go(1);
  Clock::time_point origin;
  const auto work = [&] {
    go.wait();
    for (int index = next++; index < workload.count; index = next++) {
      measurement.outcomes[index] = Send(workload, index, target, origin);
      const absl::MutexLock lock(mutex);
      on_progress(static_cast<float>(++ended) / workload.count);
    }
  };
  on_progress(0);
  std::vector<std::thread> threads;
  for (int i = 0; i < std::min(workload.concurrency, workload.count); ++i) {
    threads.emplace_back(work);
  }
  origin = Clock::now();
  go.count_down();
  for (std::thread& thread : threads) thread.join();
  if (!before.empty()) std::this_thread::sleep_for(kCounterLag);
  measurement.cache = Growth(before, target.ReadCacheCounters());
  return measurement;
}

}  // namespace amoeba::client::bench
