#ifndef AMOEBA_KERNELS_CUDA_PRODUCTS_PRODUCT_LAUNCHER_H_
#define AMOEBA_KERNELS_CUDA_PRODUCTS_PRODUCT_LAUNCHER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/products/kernels.h"
#include "kernels/cuda/products/launch_shapes.h"
#include "kernels/cuda/runtime/launch_tuner.h"
#include "kernels/cuda/runtime/launcher.h"

namespace amoeba::cuda {

Operand OperandOf(const Matrix& matrix, const float* bias);

struct Product {
  // Those that `list` names or, if it is empty, those from `first` on.
  struct Rows {
    int first = 0;
    std::span<const int32_t> list = {};
  };

  InputForm form() const { return FormOf(target.operands[0].type); }

  ProductTarget target;
  int rows;
  Rows in = {};
  Rows out = {};
};

// Cuts products into tasks, and launches them in the best shape that is known.
// One thread uses it at a time.
class ProductLauncher {
 public:
  // Its arguments outlive it. The last two are on the device.
  ProductLauncher(Launcher& launcher, LaunchTuner& tuner,
                  std::span<InputChunk> prepared, int32_t* counters);

  // Those of `products` that take one form of input share a launch. It may
  // change their order.
  void Run(const ProductArgs& args, std::span<Product> products);

  // As in `Stream`. It spoils `room`, which is on the device.
  void Tune(std::span<const std::byte> ballast, std::span<float> room);

 private:
  // These take products of one form.
  LaunchShape ShapeFor(const ProductArgs& args,
                       std::span<const Product> products);
  void Launch(ProductArgs args, std::span<const Product> products,
              const LaunchShape& shape);

  // Adds to `lists_` if need be.
  RowRun RunOf(const Product::Rows& rows, int first, int count);
  // Launches and forgets `tasks_` and `lists_`.
  void Flush(ProductArgs& args, const LaunchShape& shape);

  Launcher& launcher_;
  ShapeBook shapes_;
  const std::span<InputChunk> prepared_;
  int32_t* const counters_;

  std::vector<ProductTask> tasks_;
  std::vector<int32_t> lists_;
};

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_PRODUCTS_PRODUCT_LAUNCHER_H_
