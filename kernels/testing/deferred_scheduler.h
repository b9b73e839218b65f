// The order in which the deferred back end runs its ops.
#ifndef AMOEBA_KERNELS_TESTING_DEFERRED_SCHEDULER_H_
#define AMOEBA_KERNELS_TESTING_DEFERRED_SCHEDULER_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <random>
#include <utility>
#include <vector>

#include "kernels/backend.h"
#include "kernels/testing/guarded_memory.h"

namespace amoeba::deferred {

inline constexpr std::byte kPoison{0xff};

// The chance, chosen by the seed, that a call runs ops that nothing has forced.
inline constexpr std::array kEagerness = {0.0, 0.05, 0.5};
// The same for `Event::Done`, since a loop that polls it must end.
inline constexpr double kPollEagerness = 0.25;

struct Queue {
  std::deque<std::function<void()>> ops;  // Those that have yet to start.
  int64_t finished = 0;
  int64_t pushed = 0;
};

// Decides when the ops of every stream run. Safe to use from any thread.
class Scheduler {
 public:
  // `memory`, if any, is open only while ops run.
  Scheduler(uint64_t seed, GuardedMemory* memory)
      : memory_(memory),
        eagerness_(kEagerness[seed % kEagerness.size()]),
        random_(seed) {}

  // The queue lasts as long as the scheduler, since events outlive streams.
  Queue& AddQueue() {
    const std::lock_guard lock(mutex_);
    return queues_.emplace_back();
  }

  void Push(Queue& queue, std::function<void()> op, bool may_run = true) {
    const std::lock_guard lock(mutex_);
    queue.ops.push_back(std::move(op));
    ++queue.pushed;
    if (may_run) MaybeRunEarly();
  }

  void Force(Queue& queue, int64_t position) {
    const std::lock_guard lock(mutex_);
    MaybeRunEarly();
    RunUntil(queue, position);
  }

  bool Poll(Queue& queue, int64_t position) {
    const std::lock_guard lock(mutex_);
    if (Chance(kPollEagerness)) RunSome(queue);
    return queue.finished >= position;
  }

  void Poison(const Buffer& buffer, int64_t bytes) {
    const GuardedMemory::Access access(memory_);
    std::fill_n(buffer.get(), bytes, kPoison);
  }

  // Keeps the memory while any op is queued, so that one that still uses it
  // gets NaN rather than a crash or another buffer's plausible values.
  void Free(Buffer buffer, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    Poison(buffer, bytes);
    freed_.push_back(std::move(buffer));
    if (std::ranges::all_of(queues_,
                            [](const Queue& q) { return q.ops.empty(); })) {
      freed_.clear();
    }
  }

 private:
  bool Chance(double p) { return std::bernoulli_distribution(p)(random_); }

  void MaybeRunEarly() {
    // Inside an op, which is waiting, its own queue must not move on.
    if (depth_ == 0 && Chance(eagerness_)) {
      RunSome(queues_[random_() % queues_.size()]);
    }
  }

  void RunSome(Queue& queue) {
    const auto count = static_cast<int64_t>(random_() % (queue.ops.size() + 1));
    RunUntil(queue, queue.finished + count);
  }

  void RunUntil(Queue& queue, int64_t position) {
    if (queue.finished >= position) return;
    const GuardedMemory::Access access(memory_);
    ++depth_;
    for (; queue.finished < position; ++queue.finished) {
      const std::function<void()> op = std::move(queue.ops.front());
      queue.ops.pop_front();
      op();
    }
    --depth_;
  }

  GuardedMemory* const memory_;
  const double eagerness_;
  std::recursive_mutex mutex_;  // An op that waits forces another queue.
  std::mt19937_64 random_;
  std::deque<Queue> queues_;
  std::vector<Buffer> freed_;
  int depth_ = 0;
};

}  // namespace amoeba::deferred

#endif  // AMOEBA_KERNELS_TESTING_DEFERRED_SCHEDULER_H_
