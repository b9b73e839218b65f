#ifndef AMOEBA_WORKER_ARENA_H_
#define AMOEBA_WORKER_ARENA_H_

#include <cstddef>
#include <cstdint>

#include "base/tensor.h"

namespace amoeba {

// Hands out consecutive, aligned pieces of one allocation. Without one it only
// counts, so the code that lays memory out also measures it for the plan.
class Arena {
 public:
  explicit Arena(std::byte* base = nullptr) : base_(base) {}

  std::byte* TakeBytes(int64_t bytes) {
    std::byte* piece = base_ != nullptr ? base_ + used_ : nullptr;
    used_ += RoundUp(bytes, 256);
    return piece;
  }

  template <typename T>
  Tensor<T> Take(int rows, int cols) {
    Tensor<T> tensor = {nullptr, rows, cols};
    tensor.data = reinterpret_cast<T*>(TakeBytes(tensor.bytes()));
    return tensor;
  }

  int64_t used() const { return used_; }

 private:
  std::byte* base_;
  int64_t used_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_ARENA_H_
