#ifndef AMOEBA_KERNELS_CUDA_PRODUCTS_PRODUCTS_H_
#define AMOEBA_KERNELS_CUDA_PRODUCTS_PRODUCTS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/activation.h"
#include "kernels/cuda/products/kernels.h"
#include "kernels/cuda/products/product_launcher.h"
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/cuda/runtime/launch_tuner.h"
#include "kernels/cuda/runtime/launcher.h"
#include "kernels/op_types.h"

namespace amoeba::cuda {

// Runs the ops of `Stream` that read weights. One thread uses it at a time.
class Products {
 public:
  static std::vector<AnyKernel> Kernels();
  static int64_t ScratchBytes(const OpLimits& limits);

  // The arguments outlive it. The scratch is on the device, is aligned to 32
  // bytes, and keeps nothing between ops. So are the `kProductCounters`
  // counters, which are zero and for it alone.
  Products(Launcher& launcher, LaunchTuner& tuner, const OpLimits& limits,
           std::byte* scratch, int32_t* counters);

  void Tune(std::span<const std::byte> ballast) {
    runner_.Tune(ballast, inner_);
  }

  void Embed(const Matrix& table, std::span<const int32_t> tokens, float scale,
             Tensor<float> out);
  void MatMul(Tensor<const float> x, std::span<const Projection> projections);
  void MatMulHeads(Tensor<const float> x, std::span<const Matrix> heads,
                   Tensor<float> out);
  void RunExperts(const Activation& activation, Tensor<const float> x,
                  std::span<const ExpertGroup> groups, Tensor<float> out);
  void MatMulAdd(Tensor<const float> x, const Projection& projection,
                 float scale, Tensor<float> sums);

  // `NormRoute` if there is a `choice`. Does nothing if it cannot fuse them.
  bool TryNormMatMul(Tensor<const float> x, const RmsWeights& norm,
                     Tensor<float> normed,
                     std::span<const Projection> projections,
                     const ExpertChoice* choice);
  // Returns whether it has done `sum` too.
  bool RunChosenExperts(const Activation& activation, Tensor<const float> x,
                        const ExpertBank& bank, Tensor<const int32_t> choices,
                        Tensor<float> parts,
                        const std::optional<WeightedSum>& sum);

 private:
  // Gives each projection a product in `products_`.
  std::span<Product> ProductsOf(std::span<const Projection> projections,
                                int rows);
  // Adds to the three lists below, with its rows of `inner` from `first` on.
  void AddExpert(const ExpertGroup& group, Tensor<float> inner, int first,
                 Tensor<float> out);

  Launcher& launcher_;
  const int64_t prepared_chunks_;
  const std::span<float> inner_;  // [rows of all the groups][their width]
  ProductLauncher runner_;

  // Kept only for their capacity.
  std::vector<Product> products_;
  std::vector<Product> lone_gates_;  // Those of another form than their ups.
  std::vector<Product> ups_;
  std::vector<Product> downs_;
};

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_PRODUCTS_PRODUCTS_H_
