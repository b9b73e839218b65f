#ifndef AMOEBA_BASE_ACTIVATION_H_
#define AMOEBA_BASE_ACTIVATION_H_

#include <cstdint>

namespace amoeba {

// What stands between the two halves of an FFN. With a gate g, the inner value
// is f(g) * up; without one, it is f(up).
struct Activation {
  enum Kind : uint8_t {
    kSilu,
    kRelu,
    kGelu,  // In its tanh form.
    // Needs a gate. With g at most `limit` and up within +-`limit`, it is
    // g * sigmoid(kClampedSlope * g) * (up + 1).
    kClamped,
    kSquaredRelu,
    // These need a gate too, and keep up within +-`limit`.
    kSiluOfClamped,  // silu(min(g, limit)) * up
    kClampedSilu,    // min(silu(g), limit) * up
  };
  static constexpr float kClampedSlope = 1.702f;

  Kind kind = kSilu;
  float limit = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_BASE_ACTIVATION_H_
