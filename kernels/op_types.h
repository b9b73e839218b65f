// The arguments of the ops in backend.h.
#ifndef AMOEBA_KERNELS_OP_TYPES_H_
#define AMOEBA_KERNELS_OP_TYPES_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/tensor.h"

namespace amoeba {

// The largest ops that a stream must be able to run. All zeros make a stream
// that only copies.
struct OpLimits {
  int rows = 0;          // Of any input.
  int cols = 0;          // Of any input to `MatMul` or `RunExperts`.
  int expert_rows = 0;   // Of all groups of one `RunExperts`, summed.
  int expert_width = 0;  // Rows of a gate matrix.
  int head_dim = 0;
};

// Activations are rounded to int8 as if their largest magnitude were at least
// this, which keeps its reciprocal finite.
inline constexpr float kLeastActivationRange = 1e-30f;

// out = x * transpose(weights).
struct Projection {
  Matrix weights;
  Tensor<float> out;
};

struct ExpertWeights {
  Matrix gate;
  Matrix up;
  Matrix down;
};

// An expert and the rows that chose it.
struct ExpertGroup {
  ExpertWeights weights;
  std::span<const int32_t> in_rows;
  std::span<const int32_t> out_rows;
};

// Consecutive rows of a batch that are consecutive positions of one sequence.
struct SequenceRows {
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t first_position = 0;
  std::span<const int32_t> pages;  // Page i starts at position i * kPageTokens.
};

// A ragged batch. Its sequences cover the rows in order.
using SequenceBatch = std::span<const SequenceRows>;

// One layer's share of the KV pool. Page p is the `KvPageBytes` bytes from
// data + p * page_stride, in a layout of the back end's own. A page may hold
// anything until positions are stored in it.
struct KvPages {
  std::byte* data = nullptr;
  int64_t page_stride = 0;
  int kv_heads = 0;
  int head_dim = 0;
};

struct RopeParams {
  int head_dim = 0;
  std::span<const float> frequencies;  // Radians per position, for each pair.
  // Pair i is values (2i, 2i + 1) of a head, rather than (i, i + pairs).
  bool adjacent_pairs = false;
  float amplitude = 1;
};

struct AttentionParams {
  float score_scale = 1;
  int window = 0;  // Keys that a query sees, its own included; 0 is all.
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_OP_TYPES_H_
