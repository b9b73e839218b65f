// Shows that the emulation notices the mistakes that it is there for.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "base/half.h"
#include "kernels/cuda/device_code.h"
#include "kernels/cuda/emulation/emulated_gpu.h"
#include "kernels/cuda/runtime/launcher.h"

namespace amoeba::cuda {
namespace {

constexpr int kThreads = 128;

enum class Mistake {
  kNone,
  kNoBarrierAfterWriting,
  kNoBarrierAfterReading,
  kNoWarpBarrier,
  kNoAwait,
  kDivergentBarrier,
  kDivergentShuffle,
  kMisalignedLoad,
  kPastSharedMemory,
  kPastBuffer,
};

struct Args {
  Mistake mistake;
  int32_t* values;  // One for each thread.
};

// Leaves the values as they were, by a long way round.
__global__ void Juggle(const __grid_constant__ Args args) {
  const auto makes = [&](Mistake mistake) { return args.mistake == mistake; };
  int32_t* shared = SharedMemory<int32_t>();
  const int own = Thread();
  if (own % 4 == 0) CopyAsync(shared + own, args.values + own);
  CommitCopies();
  if (!makes(Mistake::kNoAwait)) AwaitCopies<0>();
  if (!makes(Mistake::kNoBarrierAfterWriting)) __syncthreads();
  int32_t value = shared[kThreads - 1 - own];
  AwaitCopies<0>();
  if (!makes(Mistake::kNoBarrierAfterReading)) __syncthreads();
  shared[own ^ 1] = value;
  if (!makes(Mistake::kNoWarpBarrier)) __syncwarp();
  value = __shfl_xor_sync(kAllLanes, shared[own], 1);
  args.values[kThreads - 1 - own] = value;

  if (makes(Mistake::kDivergentBarrier) && Warp() == 1) __syncthreads();
  if (makes(Mistake::kDivergentShuffle) && Lane() > 0) WarpSum(value);
  if (makes(Mistake::kMisalignedLoad)) {
    const uint4 four = *reinterpret_cast<uint4*>(args.values + 2);
    args.values[0] = four.x;
  }
  if (makes(Mistake::kPastSharedMemory)) shared[kThreads] = 0;
  if (makes(Mistake::kPastBuffer)) args.values[kThreads] = 0;
}

constexpr Kernel<Args> kJuggle = {Juggle, kThreads, kThreads * sizeof(int32_t)};

class Emulation : public testing::Test {
 protected:
  Emulation() { std::iota(numbers_.begin(), numbers_.end(), 0); }

  int32_t* values() { return reinterpret_cast<int32_t*>(buffer_.get()); }

  void Upload(Launcher& launcher) {
    launcher.Upload(std::as_bytes(std::span(numbers_)), values());
  }

  bool ValuesAreRight() {
    std::vector<int32_t> found(kThreads);
    launcher_->Download(values(), std::as_writable_bytes(std::span(found)));
    EXPECT_TRUE(launcher_->Synchronize().ok());
    return found == numbers_;
  }

  bool Survives(Mistake mistake) {
    Upload(*launcher_);
    launcher_->Launch(kJuggle, {}, {mistake, values()});
    return ValuesAreRight();
  }

  std::vector<int32_t> numbers_ = std::vector<int32_t>(kThreads);
  const std::unique_ptr<Gpu> gpu_ =
      OpenGpu(ListGpus()->front(), std::vector<AnyKernel>{kJuggle}).value();
  const Buffer buffer_ = gpu_->Allocate(kThreads * sizeof(int32_t)).value();
  const std::unique_ptr<Launcher> launcher_ = Launcher::Create(*gpu_).value();
};

TEST_F(Emulation, AMissingBarrierAlwaysChangesTheResult) {
  for (int order = 0; order < 20; ++order) {
    EXPECT_TRUE(Survives(Mistake::kNone));
    EXPECT_FALSE(Survives(Mistake::kNoBarrierAfterWriting));
    EXPECT_FALSE(Survives(Mistake::kNoBarrierAfterReading));
    EXPECT_FALSE(Survives(Mistake::kNoWarpBarrier));
    EXPECT_FALSE(Survives(Mistake::kNoAwait));
  }
}

TEST_F(Emulation, AMissingWaitForAnEventChangesTheResult) {
  const auto copier = Launcher::Create(*gpu_).value();
  Upload(*copier);
  const std::shared_ptr<Event> copied = copier->Record();
  EXPECT_FALSE(ValuesAreRight());
  launcher_->Wait(*copied);
  EXPECT_TRUE(ValuesAreRight());
}

TEST_F(Emulation, ReusingPinnedMemoryTooSoonChangesTheResult) {
  const Buffer pinned =
      gpu_->AllocatePinned(kThreads * sizeof(int32_t)).value();
  const std::span bytes(pinned.get(), kThreads * sizeof(int32_t));
  for (const bool waits : {true, false}) {
    std::memcpy(bytes.data(), numbers_.data(), bytes.size());
    launcher_->queue().CopyToDevice(bytes, values());
    if (waits) launcher_->Record()->Synchronize();
    bytes[0] = std::byte{9};
    EXPECT_EQ(ValuesAreRight(), waits);
  }
}

TEST_F(Emulation, RefusesThreadsThatDiverge) {
  EXPECT_DEATH(Survives(Mistake::kDivergentBarrier), "threads diverge");
  EXPECT_DEATH(Survives(Mistake::kDivergentShuffle), "threads diverge");
}

TEST_F(Emulation, RefusesBadAccesses) {
  const testing::KilledBySignal fault(SIGSEGV);
  EXPECT_DEATH(Survives(Mistake::kMisalignedLoad), "misaligned");
  EXPECT_EXIT(Survives(Mistake::kPastSharedMemory), fault, "");
  EXPECT_EXIT(Survives(Mistake::kPastBuffer), fault, "");
  if (emulation::ProtectsDeviceMemory()) {
    EXPECT_EXIT(values()[0] = 1, fault, "");
  }
}

TEST_F(Emulation, RefusesImpossibleLaunches) {
  const auto launch = [&](const Kernel<Args>& kernel, Grid grid) {
    launcher_->Launch(kernel, grid, {});
    launcher_->Synchronize().IgnoreError();
  };
  EXPECT_DEATH(launch(kJuggle, {0}), "a grid of 0");
  EXPECT_DEATH(launch(kJuggle, {1, 65536}), "a grid of 1 by 65536");
  EXPECT_DEATH(launch({Juggle, 2048}, {}), "a block of 2048");
  EXPECT_DEATH(launch({Juggle, kThreads, 228 * 1024}, {}), "shared_bytes");
  EXPECT_DEATH(launch({[](Args) {}, kThreads}, {}), "not loaded");
}

TEST(EmulatedHalves, AgreeWithTheCompilerOnEveryValue) {
  for (int bits = 0; bits <= 0xFFFF; ++bits) {
    const float expected = amoeba::HalfToFloat(bits);
    const float actual = HalfToFloat(bits);
    ASSERT_TRUE(std::isnan(expected)
                    ? std::isnan(actual)
                    : __float_as_uint(actual) == __float_as_uint(expected))
        << bits;
  }
}

}  // namespace
}  // namespace amoeba::cuda
