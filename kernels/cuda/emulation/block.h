// Runs the threads of a CUDA block as fibers of the calling thread.
//
// Each warp runs alone until its next barrier, and each lane until its next
// warp-wide call, in orders that change all the time. That is as far apart as a
// GPU may let them drift, so a missing barrier changes the result.
#ifndef AMOEBA_KERNELS_CUDA_EMULATION_BLOCK_H_
#define AMOEBA_KERNELS_CUDA_EMULATION_BLOCK_H_

#include <cstdint>
#include <functional>
#include <source_location>
#include <span>

#include "kernels/cuda/kernel.h"

namespace amoeba::cuda::emulation {

inline constexpr int kMaxThreads = 1024;
inline constexpr int kMaxSharedBytes = 227 * 1024;  // An H100's.

struct Index {
  unsigned x = 0, y = 0, z = 0;
};
inline constinit thread_local Index threadIdx, blockIdx, blockDim, gridDim;

// Calls `body` in every thread of every block, with the blocks in an order that
// `seed` picks. Shared memory starts as NaNs, and ends at a guard page.
void RunGrid(Grid grid, int threads, int shared_bytes, uint32_t seed,
             const std::function<void()>& body);

// The rest is for `body` to call. Threads that meet at different places, or
// wait for one that has ended, end the process.

void MeetBlock(std::source_location site);

// Once all lanes are there, calls `exchange` on the `operands` of each.
using Lanes = std::span<void* const, kWarpLanes>;
void MeetWarp(std::source_location site, void* operands,
              void (*exchange)(Lanes));

void* SharedBase();
// Ends the process unless `address` starts 16 aligned bytes of shared memory.
void CheckSharedVector(const void* address);

// A copy spoils its target at once, and fills it only when it is awaited.
void CopyAsync(void* to, const void* from, bool real = true);
void CommitCopies();
void AwaitCopies(int pending);

}  // namespace amoeba::cuda::emulation

#endif  // AMOEBA_KERNELS_CUDA_EMULATION_BLOCK_H_
