// The int8 form in which activations travel: see `Stream::Narrow`.
#ifndef AMOEBA_KERNELS_NARROW_ROWS_H_
#define AMOEBA_KERNELS_NARROW_ROWS_H_

#include "kernels/op_types.h"

namespace amoeba {

// A block is its largest magnitude, and then four int8s to a column.
constexpr int NarrowCols(int cols, int block) {
  return cols / block * (1 + block / 4);
}

// Between the values of one block and their int8s.
class Int8Steps {
 public:
  constexpr explicit Int8Steps(float largest)
      : largest_(largest),
        range_(largest < kLeastActivationRange ? kLeastActivationRange
                                               : largest),
        per_unit_(127 / range_),
        unit_(range_ / 127),
        top_(Shifted(largest) - kShift) {}

  // The low byte of this float is the int8.
  constexpr float Shifted(float value) const {
    return value * per_unit_ + kShift;
  }

  // The largest comes back exactly, so that the block keeps its scale.
  constexpr float Value(float steps) const {
    const float rounded = steps * unit_;
    const float lowest = steps == -top_ ? -largest_ : rounded;
    return steps == top_ ? largest_ : lowest;
  }

 private:
  // Floats of this size are whole numbers.
  static constexpr float kShift = 0x1.8p23f;

  float largest_;
  float range_;
  float per_unit_;
  float unit_;
  float top_;
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_NARROW_ROWS_H_
