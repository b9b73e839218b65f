#ifndef AMOEBA_KERNELS_CPU_MATMUL_RUNNER_H_
#define AMOEBA_KERNELS_CPU_MATMUL_RUNNER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/cpu/kernels.h"
#include "kernels/op_types.h"

namespace amoeba::cpu {

// Whose rounding the products of quantised weights have.
enum class Arithmetic : uint8_t { kCpu, kGpu };

// Runs the products of a `Stream`: rounds each input row once,
// and spreads the panels of all the matrices over the pool in one loop. Threads
// split outputs, never a sum. Not thread-safe.
class MatMulRunner {
 public:
  static int64_t ScratchBytes(const OpLimits& limits, int threads);

  // `pool` and `scratch`, which is aligned to 64 bytes, outlive the runner.
  MatMulRunner(InstructionSet set, Arithmetic arithmetic,
               const OpLimits& limits, ThreadPool& pool, std::byte* scratch);

  void MatMul(Tensor<const float> x, std::span<const Projection> projections);
  void MatMulHeads(Tensor<const float> x, std::span<const Matrix> heads,
                   Tensor<float> out);
  void RunExperts(const Activation& activation, Tensor<const float> x,
                  std::span<const ExpertGroup> groups, Tensor<float> out);

 private:
  struct Factor {
    Matrix weights;
    const float* bias = nullptr;
    int first_input = 0;  // Index into `inputs_`.
  };
  // Multiplies `rows` inputs by `main`. With an activation, that is an expert's
  // up matrix, and `gate` may have weights too.
  struct Product {
    Factor main;
    int rows = 0;
    int first_output = 0;  // Index into `outputs_`.
    const Activation* activation = nullptr;
    Factor gate;
    ExpertWeights::Form form = ExpertWeights::kPacked;
  };
  // A product's panels are cut into strands of `strand_panels`, and a task
  // takes panels `first` to `end` of each.
  struct Task {
    const Product* product;
    int strand_panels;
    int first;
    int end;
  };
  struct Rounding {
    std::span<const float> row;
    InputForm form;
    std::byte* out;
  };

  // Runs and forgets `batch_`.
  void RunBatch(const Activation& activation, Tensor<const float> x,
                Tensor<float> out);

  // Append to `inputs_` the row in the form that `type` needs.
  void AddInput(Tensor<const float> x, int row, WeightType type);
  // The same for values that no other product uses. Rounds them at `room`, and
  // moves that on.
  void AddLoneInput(std::span<const float> values, WeightType type,
                    std::byte*& room);

  // Runs and forgets what has been queued.
  void Flush();
  void CutIntoTasks();
  void RunTask(const Task& task, int thread) const;
  // As a `PanelKernel`.
  void Multiply(WeightType type, const Panels& panels,
                std::span<const std::byte* const> inputs, float* tiles) const;
  // Returns `panels` of `shape`, as packed. `last_rows` are left of it from
  // the start of the last one.
  Panels Pack(const Panels& panels, const MatrixShape& shape, int last_rows,
              ExpertWeights::Form form, int thread) const;

  const InstructionSet set_;
  const Arithmetic arithmetic_;
  const OpLimits limits_;
  const VectorKernels vector_;
  std::array<PanelKernel, kBlockFormats.size()> panel_kernels_;
  ThreadPool& pool_;

  std::byte* packed_copies_;  // [threads][kStrands] panels.
  std::byte* rounded_x_;      // [forms][rows] rounded rows.
  // Between the two products of `batch_`, rounded and as floats.
  std::byte* rounded_inner_;
  float* inner_;
  std::vector<bool> is_rounded_;  // For each row of `rounded_x_`.

  std::vector<ExpertGroup> batch_;
  std::vector<Rounding> roundings_;
  std::vector<const std::byte*> inputs_;
  std::vector<float*> outputs_;
  std::vector<Product> products_;
  std::vector<Task> tasks_;
};

}  // namespace amoeba::cpu

#endif  // AMOEBA_KERNELS_CPU_MATMUL_RUNNER_H_
