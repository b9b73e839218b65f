// What kernel sources and the host code that launches them have in common.
// nvcc reads this header, so it stays clear of heavy ones.
#ifndef AMOEBA_KERNELS_CUDA_KERNEL_H_
#define AMOEBA_KERNELS_CUDA_KERNEL_H_

#include <cstdint>

namespace amoeba::cuda {

inline constexpr int kWarpLanes = 32;

// The shared memory that a block can have on every supported device.
inline constexpr int kPortableSharedBytes = 99 * 1024;

// A `__global__` function and the shape of its blocks, which are
// one-dimensional and hold whole warps.
template <typename Args>
struct Kernel {
  void (*entry)(Args) = nullptr;
  int threads = 0;
  int shared_bytes = 0;  // What `SharedMemory` gives a block.
};

inline constexpr int kMaxGridHeight = 65535;

// Blocks. `y` and `z` are at most `kMaxGridHeight`.
struct Grid {
  int x = 1;
  int y = 1;
  int z = 1;
};

// For the kernel through which a `Launcher` moves small things. A block takes
// `kBlockWords` of them.
struct CopyWordsArgs {
  static constexpr int kBlockWords = 1024;

  const uint32_t* from;  // On the device, or pinned.
  uint32_t* to;
  int words;
};

// Host values for a kernel to read, as `Launcher::Fill` leaves them. Up to `N`
// travel among the kernel's arguments, which saves a copy.
template <typename T, int N>
struct List {
  const T* staged = nullptr;
  T held[N];

  constexpr const T& operator[](int i) const {
    return staged != nullptr ? staged[i] : held[i];
  }
};

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_KERNEL_H_
