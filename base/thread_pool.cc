#include "base/thread_pool.h"

#include <hwy/cache_control.h>

#include <chrono>

namespace amoeba {
namespace {

// Longer than the gap between two steps, so that a busy pool never sleeps.
constexpr auto kIdleBeforeSleep = std::chrono::milliseconds(1);

// Polls for a few microseconds, then offers the core to other threads.
template <typename Condition>
bool PollBriefly(Condition condition) {
  for (int i = 0; i < 200; ++i) {
    if (condition()) return true;
    hwy::Pause();
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(threads), engaged_(threads) {
  for (int thread = 1; thread < threads; ++thread) {
    helpers_.emplace_back([this, thread] { Serve(thread); });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++loops_;
  loops_.notify_all();
  Engage(threads());
}

void ThreadPool::Engage(int count) {
  count = std::clamp(count, 1, threads());
  if (count == engaged_) return;
  engaged_ = count;
  engaged_.notify_all();
}

void ThreadPool::For(int tasks, Task task) {
  const uint64_t engaged = engaged_;
  if (tasks <= 1 || engaged == 1) {
    for (int i = 0; i < tasks; ++i) task(i, 0);
    return;
  }
  task_ = &task;
  unfinished_.store(tasks, std::memory_order_relaxed);
  for (uint64_t i = 0; i < engaged; ++i) {
    const uint64_t begin = tasks * i / engaged;
    const uint64_t end = tasks * (i + 1) / engaged;
    shares_[i].range.store(end << 32 | begin, std::memory_order_release);
  }
  ++loops_;
  loops_.notify_all();
  RunTasks(0);
  while (!PollBriefly([&] { return unfinished_.load() == 0; })) {
  }
}

void ThreadPool::Serve(int thread) {
  uint32_t seen = 0;
  while (true) {
    const auto bedtime = std::chrono::steady_clock::now() + kIdleBeforeSleep;
    while (!PollBriefly([&] { return loops_.load() != seen; })) {
      if (std::chrono::steady_clock::now() > bedtime) loops_.wait(seen);
    }
    for (int engaged = engaged_; thread >= engaged; engaged = engaged_) {
      engaged_.wait(engaged);
    }
    seen = loops_.load();
    if (stopping_) return;
    RunTasks(thread);
  }
}

void ThreadPool::RunTasks(int thread) {
  int finished = 0;
  for (int i = 0; i < threads(); ++i) {
    std::atomic<uint64_t>& share = shares_[(thread + i) % threads()].range;
    uint64_t range = share.load(std::memory_order_relaxed);
    while (static_cast<uint32_t>(range) < range >> 32) {
      if (!share.compare_exchange_weak(range, range + 1)) continue;
      (*task_)(static_cast<int>(static_cast<uint32_t>(range)), thread);
      ++finished;
      ++range;
    }
  }
  if (finished > 0) unfinished_ -= finished;
}

}  // namespace amoeba
