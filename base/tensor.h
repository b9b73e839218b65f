// Views that own nothing. Their pointers may be a device's, which only a back
// end may follow.
#ifndef AMOEBA_BASE_TENSOR_H_
#define AMOEBA_BASE_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "base/round.h"
#include "base/weight_type.h"

namespace amoeba {

// A contiguous row-major [rows, cols] array.
template <typename T>
struct Tensor {
  T* data = nullptr;
  int rows = 0;
  int cols = 0;

  int64_t size() const { return int64_t{rows} * cols; }
  int64_t bytes() const { return size() * int64_t{sizeof(T)}; }
  T* Row(int row) const { return data + int64_t{row} * cols; }
  std::span<T> RowSpan(int row) const {
    return {Row(row), static_cast<size_t>(cols)};
  }
  Tensor Rows(int first, int count) const { return {Row(first), count, cols}; }
  // The start of the same memory, in another shape.
  Tensor As(int new_rows, int new_cols) const {
    return {data, new_rows, new_cols};
  }
  // The same values, cut into rows of `width`.
  Tensor WithCols(int width) const {
    return {data, static_cast<int>(size() / width), width};
  }
  operator Tensor<const T>() const  // NOLINT(google-explicit-constructor)
    requires(!std::is_const_v<T>)
  {
    return {data, rows, cols};
  }
};

// Back ends rearrange weights within groups of this many rows.
inline constexpr int kPackRows = 32;

// Weights that map `cols` inputs to `rows` outputs. `cols` is a whole number of
// blocks.
struct MatrixShape {
  WeightType type = WeightType::kF32;
  int rows = 0;
  int cols = 0;

  int64_t row_bytes() const {
    return int64_t{cols} / FormatOf(type).values * FormatOf(type).bytes;
  }
  int64_t file_bytes() const { return rows * row_bytes(); }
  // The size in memory, on every back end.
  int64_t packed_bytes() const {
    return RoundUp(int64_t{rows}, kPackRows) * row_bytes();
  }
  bool operator==(const MatrixShape&) const = default;
};

// Weights in memory, as `Backend::PackWeights` arranged them.
struct Matrix {
  MatrixShape shape;
  const std::byte* data = nullptr;
};

// Positions in one page of the KV cache.
inline constexpr int kPageTokens = 32;

// How the KV cache stores keys and values. `kQ8` cuts a head into blocks of
// `kKvBlockValues`, each of which is int8s and a half-precision scale.
enum class KvType : uint8_t { kF16, kQ8 };
inline constexpr int kKvBlockValues = 32;

// The size of one layer's keys in one page, on every back end. A head is padded
// to whole blocks.
constexpr int64_t KeyPageBytes(int kv_heads, int head_dim,
                               KvType type = KvType::kF16) {
  const int64_t block_bytes =
      type == KvType::kF16 ? 2 * kKvBlockValues : kKvBlockValues + 2;
  return block_bytes * kv_heads * CeilDiv(head_dim, kKvBlockValues) *
         kPageTokens;
}

// The same with the values.
constexpr int64_t KvPageBytes(int kv_heads, int head_dim,
                              KvType type = KvType::kF16) {
  return 2 * KeyPageBytes(kv_heads, head_dim, type);
}

// The size in one page of entries of `width` halves, one for each `rate`
// positions. See kernels/entries.h.
constexpr int64_t EntryPageBytes(int width, int rate = 1) {
  return RoundUp(int64_t{2} * width * CeilDiv(kPageTokens, rate), 256);
}

// The floats of state that `Stream::Pool` keeps for each column of its values.
inline constexpr int kPoolStateFloats = 3;

inline constexpr int kMaxStreams = 4;  // Of a residual.

}  // namespace amoeba

#endif  // AMOEBA_BASE_TENSOR_H_
