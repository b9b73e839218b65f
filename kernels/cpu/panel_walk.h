// The order in which every panel kernel goes through its weights.
//
// A core reads four distant runs of memory a third faster than one, but only if
// it asks for their lines in turn. So a kernel takes a short stretch of each of
// its panels in turn, and meanwhile fetches the next stretch of them all. The
// fetches run on into the panels that follow, which the next call takes.
#ifndef AMOEBA_KERNELS_CPU_PANEL_WALK_H_
#define AMOEBA_KERNELS_CPU_PANEL_WALK_H_

#include <hwy/base.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/kernels.h"

namespace amoeba::cpu {

class Fetcher {
 public:
  Fetcher(const std::byte* start, int64_t stride)
      : next_(start), stride_(stride) {}

  // Fetches a little of each strand, since a burst would stall the arithmetic.
  // Level 2 spares a first-level cache that is full.
  template <int kLevel = 1>
  HWY_INLINE void Fetch(int bytes) {
    for (int line = 0; line < bytes; line += 64) {
#pragma GCC unroll 4
      for (int strand = 0; strand < kStrands; ++strand) {
        __builtin_prefetch(next_ + line + strand * stride_, 0, 4 - kLevel);
      }
    }
    next_ += bytes;
  }

 private:
  const std::byte* next_;
  int64_t stride_;
};

// Some consecutive blocks of one panel.
struct Stretch {
  const std::byte* weights;
  int first;
  int blocks;
  float* tile;  // To which their products are added.
  // To be advanced by a `kStrands`th of the stretch's bytes.
  Fetcher fetcher;
};

// Clears the tiles, and calls `add` with each stretch of up to `most` blocks. A
// panel has `blocks` blocks of `block_bytes`, and a tile `tile_values` floats.
template <typename Add>
HWY_INLINE void WalkPanels(const Panels& panels, int blocks, int block_bytes,
                           int most, float* tiles, size_t tile_values,
                           const Add& add) {
  std::fill_n(tiles, panels.count * tile_values, 0.0f);
  const int stretch_bytes = most * block_bytes;
  const bool copied = panels.ahead != nullptr;
  const std::byte* ahead = copied ? panels.ahead : panels.data + stretch_bytes;
  int64_t stride = copied ? panels.ahead_stride : panels.stride;
  // A lone panel's next stretch is fetched as four quarters.
  if (panels.count == 1) stride = stretch_bytes / kStrands;
  for (int first = 0; first < blocks; first += most) {
    const int count = std::min(most, blocks - first);
    const std::byte* weights = panels.data + int64_t{first} * block_bytes;
    for (int i = 0; i < panels.count; ++i) {
      add(Stretch{weights + i * panels.stride,
                  first,
                  count,
                  tiles + i * tile_values,
                  {ahead + i * count * block_bytes / kStrands, stride}});
    }
    ahead += stretch_bytes;
  }
}

}  // namespace amoeba::cpu

#endif  // AMOEBA_KERNELS_CPU_PANEL_WALK_H_
