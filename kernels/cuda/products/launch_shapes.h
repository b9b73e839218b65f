// The ways to spread products over blocks and warps. All give the same bits.
#ifndef AMOEBA_KERNELS_CUDA_PRODUCTS_LAUNCH_SHAPES_H_
#define AMOEBA_KERNELS_CUDA_PRODUCTS_LAUNCH_SHAPES_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "base/weight_type.h"
#include "kernels/cuda/runtime/launch_tuner.h"

namespace amoeba::cuda {

struct LaunchShape {
  int task_rows;        // 1 for the row kernel, or whole tiles.
  int splits;           // Warps that share a panel.
  int panels;           // Of a block.
  bool staged = false;  // See `ProductArgs::staged_rows`.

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
  bool fused;  // Which only the row kernel can be.

  std::string Name() const;

  bool operator==(const Workload&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const Workload& it) {
    return H::combine(std::move(hash), it.type, it.operands, it.cols, it.panels,
                      it.mean_rows, it.most_rows, it.fused);
  }
};

// The row kernel reads the weights again for each row, if only from the cache.
inline constexpr int kMaxRowKernelRows = 4;

// Knows a shape for each workload: a guess, until it has been timed. Not
// thread-safe.
class ShapeBook {
 public:
  // `tuner` outlives it.
  ShapeBook(LaunchTuner& tuner, int multiprocessors)
      : tuner_(tuner), multiprocessors_(multiprocessors) {}

  // Never waits for the device.
  LaunchShape For(const Workload& work);

  // Times the shapes of the workloads that it has had to guess for.
  void TimeGuesses(
      absl::FunctionRef<double(const Workload&, const LaunchShape&)> seconds);

 private:
  struct Entry {
    std::string name;
    std::vector<LaunchShape> shapes;
  };

  LaunchTuner& tuner_;
  const int multiprocessors_;
  absl::flat_hash_map<Workload, Entry> entries_;
  std::vector<Workload> guessed_;
};

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_PRODUCTS_LAUNCH_SHAPES_H_
