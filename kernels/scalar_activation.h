// The experts' activations, plainly and in double precision.
#ifndef AMOEBA_KERNELS_SCALAR_ACTIVATION_H_
#define AMOEBA_KERNELS_SCALAR_ACTIVATION_H_

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/activation.h"

namespace amoeba {

inline double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

inline double Activate(Activation::Kind kind, double x) {
  if (kind == Activation::kSilu) return x * Sigmoid(x);
  if (kind == Activation::kRelu) return std::max(x, 0.0);
  if (kind == Activation::kSquaredRelu)
    return std::max(x, 0.0) * std::max(x, 0.0);
  const double cubic = x + 0.044715 * x * x * x;
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * cubic));
}

inline double Activate(const Activation& activation, float gate, float up) {
  const auto [kind, limit] = activation;
  const double clamped_up = std::clamp(up, -limit, limit);
  if (kind == Activation::kSiluOfClamped)
    return Activate(Activation::kSilu, std::min(gate, limit)) * clamped_up;
  if (kind == Activation::kClampedSilu)
    return std::min<double>(Activate(Activation::kSilu, gate), limit) *
           clamped_up;
  if (kind != Activation::kClamped) return Activate(kind, gate) * up;
  gate = std::min(gate, limit);
  return gate * Sigmoid(Activation::kClampedSlope * gate) * (clamped_up + 1);
}

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_SCALAR_ACTIVATION_H_
