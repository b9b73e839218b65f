#ifndef AMOEBA_KERNELS_CUDA_PRODUCTS_PRODUCTS_H_
#define AMOEBA_KERNELS_CUDA_PRODUCTS_PRODUCTS_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/activation.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/launch_tuner.h"
#include "kernels/cuda/launcher.h"
#include "kernels/cuda/products/kernels.h"
#include "kernels/cuda/products/launch_shapes.h"
#include "kernels/op_types.h"

namespace amoeba::cuda {

// Runs the ops of `Stream` that read weights. All the matrices that take one
// form of input share a launch. One thread uses it at a time.
class Products {
 public:
  static std::vector<AnyKernel> Kernels();
  static int64_t ScratchBytes(const OpLimits& limits);

  // `launcher`, `tuner` and `scratch` outlive it. The scratch is on the device,
  // is aligned to 32 bytes, and keeps nothing between ops.
  Products(Launcher& launcher, LaunchTuner& tuner, const OpLimits& limits,
           std::byte* scratch);

  void Embed(const Matrix& table, std::span<const int32_t> tokens, float scale,
             Tensor<float> out);
  void MatMul(Tensor<const float> x, std::span<const Projection> projections);
  void MatMulHeads(Tensor<const float> x, std::span<const Matrix> heads,
                   Tensor<float> out);
  void RunExperts(const Activation& activation, Tensor<const float> x,
                  std::span<const ExpertGroup> groups, Tensor<float> out);

 private:
  // Those that `list` names or, if it is empty, those from `first` on.
  struct Rows {
    int first = 0;
    std::span<const int32_t> list = {};
  };
  struct Product {
    ProductTarget target;
    int rows;
    Rows in;
    Rows out;
  };

  // Runs `products`, whose order it may change.
  void Run(const InputRows& inputs, const Activation& activation,
           std::span<Product> products);
  // These take products of one form.
  void Tune(const InputRows& inputs, const Activation& activation,
            std::span<const Product> products);
  void Launch(const InputRows& inputs, const Activation& activation,
              std::span<const Product> products, const LaunchShape& shape);

  // Adds to `lists_` if need be.
  RowRun RunOf(const Rows& rows, int first, int count);
  // Launches and forgets `tasks_` and `lists_`.
  void Flush(ProductArgs& args, const LaunchShape& shape);

  Launcher& launcher_;
  LaunchTuner& tuner_;
  const OpLimits limits_;
  InputChunk* prepared_;
  float* inner_;  // [rows of all the groups][their width]

  std::vector<ProductTask> tasks_;
  std::vector<int32_t> lists_;
};

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_PRODUCTS_PRODUCTS_H_
