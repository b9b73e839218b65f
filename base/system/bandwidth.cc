#include "base/system/bandwidth.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>

#include "base/thread_pool.h"

namespace amoeba {
namespace {

constexpr size_t kLineBytes = 64;

// Fetches every cache line of `memory`, as `kRuns` runs that advance together.
// One load for a line leaves the instruction set out of the result.
template <size_t kRuns>
std::byte ReadLines(std::span<const std::byte> memory) {
  const size_t run_bytes = memory.size() / kRuns;
  std::byte sum{};
  for (size_t i = 0; i < run_bytes; i += kLineBytes) {
#pragma GCC unroll 8
    for (size_t run = 0; run < kRuns; ++run) sum ^= memory[run * run_bytes + i];
  }
  return sum;
}

}  // namespace

double MemoryReadBandwidth(int threads, std::span<const std::byte> memory) {
  using Clock = std::chrono::steady_clock;
  ThreadPool pool(threads);
  const int tasks = threads * 16;
  // Of an odd size, or a task's runs would compete for the same cache sets.
  const size_t task_bytes = memory.size() / (tasks + 0.1);
  std::atomic<std::byte> sink;  // Keeps the reads from being optimised away.
  double best = 0;
  // Processors differ in how many runs it takes to keep their prefetchers busy.
  for (const auto read :
       {ReadLines<1>, ReadLines<2>, ReadLines<4>, ReadLines<8>}) {
    std::array<double, 3> rates;
    for (double& rate : rates) {
      const Clock::time_point start = Clock::now();
      pool.For(tasks, [&](int task, int /*thread*/) {
        sink = read(memory.subspan(task * task_bytes, task_bytes));
      });
      rate = tasks * task_bytes /
             std::chrono::duration<double>(Clock::now() - start).count();
    }
    std::ranges::sort(rates);
    best = std::max(best, rates[1]);
  }
  return best;
}

}  // namespace amoeba
