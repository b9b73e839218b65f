#ifndef AMOEBA_BASE_THREAD_POOL_H_
#define AMOEBA_BASE_THREAD_POOL_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace amoeba {

// Runs loops of short tasks, with about a microsecond of overhead a loop. One
// thread calls `For` at a time, and takes part as thread 0.
//
// Each thread starts on its own run of consecutive tasks, which keeps its reads
// sequential, and then helps with the others'. A loop waits for its tasks, not
// for threads, so a thread that the system has not scheduled delays nothing.
class ThreadPool {
 public:
  using Task = absl::FunctionRef<void(int task, int thread)>;

  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(shares_.size()); }

  // Has all but the first `count` threads sleep, until it is called again.
  void Engage(int count);

  void For(int tasks, Task task);

  // Calls `visit(i)` for each i below `count`, in tasks of `grain` calls.
  template <typename Visit>
  void ForEach(int count, int grain, const Visit& visit) {
    For((count + grain - 1) / grain, [&](int task, int /*thread*/) {
      const int end = std::min(count, (task + 1) * grain);
      for (int i = task * grain; i < end; ++i) visit(i);
    });
  }

 private:
  // The end of a run of tasks in the high half, and its next task in the low.
  struct alignas(64) Share {
    std::atomic<uint64_t> range = 0;
  };

  void Serve(int thread);
  void RunTasks(int thread);

  std::vector<Share> shares_;
  // Read only after claiming a task, which keeps the loop from ending.
  const Task* task_ = nullptr;
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) std::atomic<uint32_t> loops_ = 0;
  std::atomic<int> engaged_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> helpers_;
};

}  // namespace amoeba

#endif  // AMOEBA_BASE_THREAD_POOL_H_
