// Measures how fast this machine moves bytes. Results are bytes a second.
#ifndef AMOEBA_BASE_SYSTEM_BANDWIDTH_H_
#define AMOEBA_BASE_SYSTEM_BANDWIDTH_H_

#include <cstddef>
#include <span>

namespace amoeba {

// Reads `memory` a dozen times on `threads` threads. It must have been written
// to, and be far larger than the processor's caches.
double MemoryReadBandwidth(int threads, std::span<const std::byte> memory);

}  // namespace amoeba

#endif  // AMOEBA_BASE_SYSTEM_BANDWIDTH_H_
