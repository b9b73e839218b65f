#include "kernels/cpu/machine_limits.h"

#include <benchmark/benchmark.h>
#include <hwy/nanobenchmark.h>

#include <algorithm>
#include <chrono>

#include "base/system/bandwidth.h"
#include "base/thread_pool.h"
#include "kernels/cpu/kernels.h"
#include "kernels/host_stream.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/machine_limits.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {
namespace {

// Without this, GCC stores a vector that has been cast in each pass of a loop.
template <typename Vector>
HWY_INLINE Vector Pinned(Vector vector) {
#if HWY_ARCH_X86
  asm("" : "+x"(vector.raw));
#endif
  return vector;
}

// Applies `step` over and over to enough registers to hide its latency, and
// returns the number of lanes that it has computed.
template <typename Tag, typename Step, typename... Vectors>
HWY_INLINE int64_t RunChains(Tag tag, const Step& step, Vectors... chains) {
  constexpr int kChains = 12;
  if constexpr (sizeof...(chains) < kChains) {
    return RunChains(tag, step, chains...,
                     hn::Iota(tag, hwy::Unpredictable1()));
  } else {
    constexpr int kSteps = 1 << 16;
    for (int i = 0; i < kSteps; ++i) ((chains = Pinned(step(chains))), ...);
    auto result = hn::ReduceSum(tag, (chains + ...));
    benchmark::DoNotOptimize(result);
    return int64_t{kChains} * kSteps * kLanes;
  }
}

int64_t MultiplyFloats() {
  const F32 half = hn::Set(kF32, 0.5f * hwy::Unpredictable1());
  return RunChains(kF32, [&](F32 x) { return hn::MulAdd(x, half, half); });
}

int64_t MultiplyBytes() {
  const I8 factors = hn::Iota(kI8, hwy::Unpredictable1());
  return 4 * RunChains(kI32, [&](I32 x) {
           const U8 bytes = hn::BitCast(kU8, x);
           if constexpr (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3) {
             return hn::BitCast(
                 kI32, hn::SatWidenMulPairwiseAdd(kI16, bytes, factors));
           } else {
             return hn::SumOfMulQuadAccumulate(kI32, bytes, factors, x);
           }
         });
}

}  // namespace
}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace amoeba::cpu {
namespace {

// The best of a few tries. `multiply` returns how much it has done.
double PeakRate(int64_t (*multiply)(), int threads) {
  using Clock = std::chrono::steady_clock;
  ThreadPool pool(threads);
  const int tasks = 64 * threads;
  const double work = multiply() * tasks;
  double best = 0;
  for (int i = 0; i < 5; ++i) {
    const Clock::time_point start = Clock::now();
    pool.ForEach(tasks, 1, [&](int) { multiply(); });
    best = std::max(
        best,
        work / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

}  // namespace

MachineLimits MeasureMachineLimits(std::string_view instruction_set,
                                   int threads) {
  const auto set = static_cast<InstructionSet>(
      std::ranges::find(kInstructionSetNames, instruction_set) -
      kInstructionSetNames.begin());
  constexpr size_t kBytes = 1 << 30;
  const Buffer memory = AllocateHost(kBytes).value();
  std::fill_n(memory.get(), kBytes, std::byte{1});
  return {MemoryReadBandwidth(threads, {memory.get(), kBytes}),
          PeakRate(AMOEBA_FOR_INSTRUCTION_SET(set, MultiplyFloats), threads),
          PeakRate(AMOEBA_FOR_INSTRUCTION_SET(set, MultiplyBytes), threads)};
}

}  // namespace amoeba::cpu
#endif
