#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <chrono>
#include <latch>
#include <random>
#include <vector>

namespace amoeba {
namespace {

TEST(ThreadPool, RunsEveryTaskOnceBeforeItReturns) {
  std::mt19937 random(1);
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    for (int loop = 0; loop < 2000; ++loop) {
      std::vector<int> runs(random() % 40);
      pool.ForEach(static_cast<int>(runs.size()), 1 + loop % 3,
                   [&](int i) { ++runs[i]; });
      ASSERT_EQ(runs, std::vector(runs.size(), 1));
    }
  }
}

TEST(ThreadPool, WakesSleepingThreads) {
  ThreadPool pool(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  std::latch together(3);
  std::vector<int> tasks_by_thread(3);
  pool.For(3, [&](int /*task*/, int thread) {
    ++tasks_by_thread[thread];
    together.arrive_and_wait();
  });
  EXPECT_EQ(tasks_by_thread, std::vector(3, 1));
}

TEST(ThreadPool, UsesOnlyTheThreadsThatAreEngaged) {
  ThreadPool pool(3);
  for (const int count : {2, 1, 3, 2}) {
    pool.Engage(count);
    std::latch together(count);
    pool.For(count,
             [&](int /*task*/, int /*thread*/) { together.arrive_and_wait(); });
    // A thread may still help with the loop in which it is told to sleep.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::atomic<int> strays = 0;
    pool.For(300, [&](int /*task*/, int thread) {
      std::this_thread::yield();
      strays += thread >= count ? 1 : 0;
    });
    EXPECT_EQ(strays, 0);
  }
}

}  // namespace
}  // namespace amoeba
