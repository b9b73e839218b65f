// The activations of experts, for kernel sources. They take the very steps of
// kernels/cpu/vector_kernels.cc, so that either device may run an expert.
#ifndef AMOEBA_KERNELS_CUDA_PRODUCTS_ACTIVATION_H_
#define AMOEBA_KERNELS_CUDA_PRODUCTS_ACTIVATION_H_

#include "base/activation.h"
#include "kernels/cuda/device_code.h"

namespace amoeba::cuda {

// Unlike `fminf` and `fmaxf`, it keeps a NaN.
__device__ inline float Within(float x, float least, float most) {
  return x < least ? least : x > most ? most : x;
}

__device__ inline float CpuExp(float x) {
  if (x <= -80) return 0;
  x = x > 88 ? 88 : x;
  const int n = __float2int_rn(x * 1.442695041f);
  const auto whole = static_cast<float>(n);
  const float r =
      fmaf(-whole, 1.42860682e-6f, fmaf(-whole, 0.693145751953125f, x));
  float series = fmaf(1.0f / 5040, r, 1.0f / 720);
  series = fmaf(series, r, 1.0f / 120);
  series = fmaf(series, r, 1.0f / 24);
  series = fmaf(series, r, 1.0f / 6);
  series = fmaf(series, r, 1.0f / 2);
  series = fmaf(fmaf(series, r, 1), r, 1);
  return series * __int_as_float((n + 127) << 23);
}

__device__ inline float Activate(const Activation& activation, float x) {
  if (activation.kind == Activation::kRelu) return x <= 0 ? 0 : x;
  if (activation.kind == Activation::kSquaredRelu) return x <= 0 ? 0 : x * x;
  if (activation.kind == Activation::kSiluOfClamped && x > activation.limit)
    x = activation.limit;
  float logit = x;
  if (activation.kind == Activation::kClamped) {
    x = x > activation.limit ? activation.limit : x;
    logit = x * Activation::kClampedSlope;
  } else if (activation.kind == Activation::kGelu) {
    // (1 + tanh(y)) / 2 is sigmoid(2 * y), and this is 2 * sqrt(2 / pi).
    logit = fmaf(x * x, x * 0.044715f, x) * 1.5957691216f;
  }
  return x / (1 + CpuExp(-logit));
}

__device__ inline float Gated(const Activation& activation, float gate,
                              float up) {
  if (activation.kind == Activation::kClamped) {
    up = Within(up, -activation.limit, activation.limit) + 1;
  }
  gate = Activate(activation, gate);
  if (activation.kind >= Activation::kSiluOfClamped) {
    up = Within(up, -activation.limit, activation.limit);
    gate = gate > activation.limit ? activation.limit : gate;
  }
  return gate * up;
}

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_PRODUCTS_ACTIVATION_H_
