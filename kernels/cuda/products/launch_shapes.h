// The ways to spread products over blocks and warps. All give the same bits.
#ifndef AMOEBA_KERNELS_CUDA_PRODUCTS_LAUNCH_SHAPES_H_
#define AMOEBA_KERNELS_CUDA_PRODUCTS_LAUNCH_SHAPES_H_

#include <string>
#include <vector>

#include "base/weight_type.h"

namespace amoeba::cuda {

struct LaunchShape {
  int task_rows;  // 1 for the row kernel, or whole tiles.
  int splits;     // Warps that share a panel.
  int panels;     // Of a block.

  bool operator==(const LaunchShape&) const = default;
};

// What the speed of a launch depends on. The counts of rows and panels are
// rounded up to powers of two, so that few workloads need tuning.
struct Workload {
  WeightType type;  // Of the first product.
  int operands;     // The most that a product has.
  int cols;
  int panels;     // Of all the products.
  int mean_rows;  // Of a product.
  int most_rows;

  std::string Name() const;
};

// The shapes that are worth timing, the most promising first.
std::vector<LaunchShape> ShapesFor(const Workload& work, int multiprocessors);

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_PRODUCTS_LAUNCH_SHAPES_H_
