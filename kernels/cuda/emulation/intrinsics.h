// The part of CUDA C++ that kernels may use, for the host's compiler: CUDA's
// own names, and a twin of each function of ptx.h. The functions of <math.h>
// for floats are the host's, which differ from a GPU's in the last bits.
#ifndef AMOEBA_KERNELS_CUDA_EMULATION_INTRINSICS_H_
#define AMOEBA_KERNELS_CUDA_EMULATION_INTRINSICS_H_

#include <math.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <source_location>

#include "kernels/cuda/emulation/block.h"
#include "kernels/cuda/emulation/warp_ops.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

namespace amoeba::cuda {

using emulation::blockDim;
using emulation::blockIdx;
using emulation::gridDim;
using emulation::threadIdx;

// Their alignment is checked at every access.
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

using std::max;
using std::min;

inline float __uint_as_float(uint32_t x) { return std::bit_cast<float>(x); }
inline float __int_as_float(int32_t x) { return std::bit_cast<float>(x); }
inline uint32_t __float_as_uint(float x) { return std::bit_cast<uint32_t>(x); }

inline int32_t __float2int_rn(float x) {
  if (std::isnan(x)) return 0;
  return static_cast<int32_t>(
      std::lrint(std::clamp<double>(x, INT32_MIN, INT32_MAX)));
}

inline int __popc(uint32_t x) { return std::popcount(x); }

inline int32_t __dp4a(int32_t a, int32_t b, int32_t sum) {
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  }
  return sum;
}

// Only the low three bits of each of the selector's nibbles count.
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  }
  return result;
}

// Not for floats, whose sum would depend on the order.
template <std::integral T>
T atomicAdd(T* to, std::type_identity_t<T> value) {
  const T before = *to;
  *to += value;
  return before;
}

// Blocks run one after another, so there is nothing to order.
inline void __threadfence() {}

using Site = std::source_location;

inline void __syncthreads(Site site = Site::current()) {
  emulation::MeetBlock(site);
}

inline void __syncwarp(Site site = Site::current()) {
  emulation::MeetWarp(site, nullptr, [](emulation::Lanes) {});
}

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, Site site = Site::current()) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = emulation::Shuffle(site, mask, bits, lane);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int distance,
                  Site site = Site::current()) {
  return __shfl_sync(mask, value, threadIdx.x ^ distance, site);
}
// NOLINTEND(bugprone-reserved-identifier)

using emulation::CommitCopies;
using emulation::CopyAsync;
using emulation::HalfToFloat;
using emulation::LoadMatrices;
using emulation::LoadTransposed;
using emulation::MmaBrainHalf;
using emulation::MmaHalf;
using emulation::MmaInt8;
using emulation::MmaTf32;
using emulation::PackBrainHalves;
using emulation::PackHalves;
using emulation::SharedBase;

template <typename T>
T LoadReadOnly(const T* from) {
  return *from;
}

// Reads, so that an address outside the buffer shows.
inline void PrefetchToL2(const void* from) {
  [[maybe_unused]] const char byte = *static_cast<const volatile char*>(from);
}

template <int kPending>
void AwaitCopies() {
  emulation::AwaitCopies(kPending);
}

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_EMULATION_INTRINSICS_H_
