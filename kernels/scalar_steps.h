#ifndef AMOEBA_KERNELS_SCALAR_STEPS_H_
#define AMOEBA_KERNELS_SCALAR_STEPS_H_

// Steps of the ops that every back end takes one value at a time. `exp` is the
// back end's e^x for floats.

#include <cstdint>

#include "base/tensor.h"

namespace amoeba {

// The arguments of `Stream::Pool`, but for the sequences.
struct PoolParams {
  Tensor<const float> values;
  Tensor<const float> gates;   // As wide as `values`.
  Tensor<const float> biases;  // [rate, the same]
  // As wide too, or half as wide if runs overlap: the first half of a row then
  // counts towards the next run, and the second towards its own.
  Tensor<float> out;
};

// A running mean of values that weigh e^gate. All zeros make an empty one.
struct PooledValue {
  template <typename Exp>
  constexpr void Add(float value, float gate, const Exp& exp) {
    const float most = mass == 0 || gate > largest ? gate : largest;
    const float kept = mass == 0 ? 0 : exp(largest - most);
    const float weight = exp(gate - most);
    *this = {most, mass * kept + weight, sum * kept + weight * value};
  }

  float largest = 0;
  float mass = 0;
  float sum = 0;
};
static_assert(sizeof(PooledValue) == kPoolStateFloats * sizeof(float));

// Column `col` of `Stream::Pool` for one sequence.
template <typename Exp>
constexpr void PoolColumn(const PoolParams& params, int first_row, int rows,
                          int first_position, const float* from, float* to,
                          int col, const Exp& exp) {
  const int cols = params.values.cols;
  const bool overlaps = cols > params.out.cols;
  const int own_col = overlaps ? params.out.cols + col : col;
  const auto* before = reinterpret_cast<const PooledValue*>(from);
  PooledValue own = before != nullptr ? before[own_col] : PooledValue();
  PooledValue next =
      before != nullptr && overlaps ? before[col] : PooledValue();
  for (int i = 0; i < rows; ++i) {
    const int64_t row = first_row + i;
    const int place = (first_position + i) % params.biases.rows;
    const auto add = [&](PooledValue& pooled, int at) {
      pooled.Add(params.values.data[row * cols + at],
                 params.gates.data[row * cols + at] +
                     params.biases.data[int64_t{place} * cols + at],
                 exp);
    };
    add(own, own_col);
    if (overlaps) add(next, col);
    params.out.data[row * params.out.cols + col] = own.sum / own.mass;
    if (place + 1 < params.biases.rows) continue;
    own = next;
    next = {};
  }
  auto* after = reinterpret_cast<PooledValue*>(to);
  after[own_col] = own;
  if (overlaps) after[col] = next;
}

// A residual that is several streams side by side (hyper-connections). A row of
// `mixes` has a logit for reading each stream, one for writing to each, and one
// for each pair of streams, from and then to. `ReadStreams` needs only the
// first. Each is scaled, by its kind, and then biased.
struct StreamMix {
  Tensor<const float> mixes;
  const float* scales = nullptr;
  const float* biases = nullptr;
  float epsilon = 0;
  int iterations = 0;  // Of Sinkhorn's, which make the pairs doubly stochastic.
  int count = 0;
  Tensor<float> streams;

  constexpr float Logit(int64_t row, int kind, int i) const {
    const int at = kind * count + i;
    return mixes.data[row * mixes.cols + at] * scales[kind] + biases[at];
  }
};

// One row's weights.
struct StreamWeights {
  template <typename Exp>
  constexpr void ForReading(const StreamMix& mix, int row, const Exp& exp) {
    for (int i = 0; i < mix.count; ++i) {
      own[i] = 1 / (1 + exp(-mix.Logit(row, 0, i))) + mix.epsilon;
    }
  }

  template <typename Exp>
  constexpr void ForWriting(const StreamMix& mix, int row, const Exp& exp) {
    const int n = mix.count;
    for (int from = 0; from < n; ++from) {
      own[from] = 2 / (1 + exp(-mix.Logit(row, 1, from)));
      float* const line = pairs + int64_t{from} * kMaxStreams;
      float largest = mix.Logit(row, 2, from * n);
      for (int to = 0; to < n; ++to) {
        line[to] = mix.Logit(row, 2, from * n + to);
        largest = line[to] > largest ? line[to] : largest;
      }
      float total = 0;
      for (int to = 0; to < n; ++to)
        total += line[to] = exp(line[to] - largest);
      for (int to = 0; to < n; ++to) line[to] = line[to] / total + mix.epsilon;
    }
    for (int i = 0; i < mix.iterations; ++i) {
      if (i > 0) Normalize(mix, kMaxStreams, 1);
      Normalize(mix, 1, kMaxStreams);
    }
  }

  constexpr void Normalize(const StreamMix& mix, int line_step, int step) {
    for (int line = 0; line < mix.count; ++line) {
      float total = 0;
      for (int i = 0; i < mix.count; ++i)
        total += pairs[line * line_step + i * step];
      for (int i = 0; i < mix.count; ++i)
        pairs[line * line_step + i * step] /= total + mix.epsilon;
    }
  }

  // `first` is a column of the first stream, and each is `width` wide.
  constexpr float Read(int count, const float* first, int64_t width) const {
    float sum = 0;
    for (int i = 0; i < count; ++i) sum += own[i] * first[i * width];
    return sum;
  }
  constexpr void Write(int count, float delta, float* first,
                       int64_t width) const {
    // Of fixed length, so that a GPU keeps them in registers.
    float sums[kMaxStreams] = {};
    for (int from = 0; from < count; ++from) {
      for (int to = 0; to < kMaxStreams; ++to) {
        if (to < count)
          sums[to] += pairs[from * kMaxStreams + to] * first[from * width];
      }
    }
    for (int to = 0; to < kMaxStreams; ++to) {
      if (to < count) first[to * width] = own[to] * delta + sums[to];
    }
  }

  float own[kMaxStreams];
  float pairs[kMaxStreams * kMaxStreams];
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_SCALAR_STEPS_H_
