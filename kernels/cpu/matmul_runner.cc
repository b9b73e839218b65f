#include "kernels/cpu/matmul_runner.h"

#include <glog/logging.h>

#include <algorithm>

namespace amoeba::cpu {
namespace {

// A task's weights stay in the second-level cache while its inputs pass by.
constexpr int64_t kMaxTaskBytes = 128 << 10;
// Enough to even out the threads' finishing times.
constexpr int64_t kTasksPerThread = 32;
// Less than this is quicker to round than to hand to another thread.
constexpr int kValuesPerRoundingTask = 8192;

int64_t RoundedXBytes(const OpLimits& limits) {
  return 2 * Int8RowBytes(limits.cols) * limits.rows;
}

int64_t RoundedInnerBytes(const OpLimits& limits) {
  return Int8RowBytes(limits.expert_width) * limits.expert_rows;
}

PanelKernel SelectPanelKernel(InstructionSet set, const BlockFormat& format) {
  if (format.values == 1) return FloatPanelKernel(set, format.type);
  if (format.values == 32) return ShortBlockPanelKernel(set, format.type);
  return LongBlockPanelKernel(set, format.type);
}

template <typename T>
int Size(const T& list) {
  return static_cast<int>(list.size());
}

}  // namespace

int64_t MatMulRunner::ScratchBytes(const OpLimits& limits) {
  return RoundedXBytes(limits) + RoundedInnerBytes(limits) +
         int64_t{sizeof(float)} * limits.expert_rows * limits.expert_width;
}

MatMulRunner::MatMulRunner(InstructionSet set, const OpLimits& limits,
                           ThreadPool& pool, std::byte* scratch)
    : limits_(limits),
      vector_(SelectVectorKernels(set)),
      pool_(pool),
      rounded_x_(scratch),
      rounded_inner_(rounded_x_ + RoundedXBytes(limits)),
      inner_(
          reinterpret_cast<float*>(rounded_inner_ + RoundedInnerBytes(limits))),
      is_rounded_(size_t{2} * limits.rows) {
  for (size_t i = 0; i < kBlockFormats.size(); ++i) {
    panel_kernels_[i] = CHECK_NOTNULL(SelectPanelKernel(set, kBlockFormats[i]));
  }
}

void MatMulRunner::MatMul(Tensor<const float> x,
                          std::span<const Projection> projections) {
  for (const auto& [weights, out] : projections) {
    products_.push_back(
        {weights, nullptr, x.rows, Size(inputs_), 0, Size(outputs_)});
    for (int row = 0; row < x.rows; ++row) {
      AddInput(x, row, weights.shape.type);
      outputs_.push_back(out.Row(row));
    }
  }
  Flush();
}

void MatMulRunner::RunExperts(Tensor<const float> x,
                              std::span<const ExpertGroup> groups,
                              Tensor<float> out) {
  if (groups.empty()) return;
  const Tensor<float> inner = {inner_, limits_.expert_rows,
                               groups[0].weights.gate.shape.rows};
  CHECK_LE(inner.cols, limits_.expert_width);
  for (const auto& [weights, in_rows, out_rows] : groups) {
    const int rows = Size(in_rows);
    products_.push_back({weights.up, &weights.gate, rows, Size(inputs_),
                         Size(inputs_) + rows, Size(outputs_)});
    for (const int row : in_rows) AddInput(x, row, weights.up.shape.type);
    for (const int row : in_rows) {
      AddInput(x, row, weights.gate.shape.type);
      outputs_.push_back(inner.Row(Size(outputs_)));
    }
  }
  CHECK_LE(Size(outputs_), inner.rows);
  Flush();

  for (const auto& [weights, in_rows, out_rows] : groups) {
    products_.push_back({weights.down, nullptr, Size(out_rows), Size(inputs_),
                         0, Size(outputs_)});
    for (const int row : out_rows) {
      const int inner_row = Size(outputs_);
      AddInnerInput(inner.RowSpan(inner_row), inner_row,
                    weights.down.shape.type);
      outputs_.push_back(out.Row(row));
    }
  }
  Flush();
}

void MatMulRunner::AddInput(Tensor<const float> x, int row, WeightType type) {
  const int block_values = FormatOf(type).values;
  if (block_values == 1) {
    inputs_.push_back(reinterpret_cast<const std::byte*>(x.Row(row)));
    return;
  }
  CHECK(row < limits_.rows && x.cols <= limits_.cols);
  const int index = block_values == 32 ? limits_.rows + row : row;
  std::byte* rounded = rounded_x_ + index * Int8RowBytes(x.cols);
  inputs_.push_back(rounded);
  if (!is_rounded_[index]) {
    is_rounded_[index] = true;
    roundings_.push_back({x.RowSpan(row), block_values, rounded});
  }
}

void MatMulRunner::AddInnerInput(std::span<const float> values, int row,
                                 WeightType type) {
  const int block_values = FormatOf(type).values;
  if (block_values == 1) {
    inputs_.push_back(reinterpret_cast<const std::byte*>(values.data()));
    return;
  }
  std::byte* rounded = rounded_inner_ + row * Int8RowBytes(Size(values));
  inputs_.push_back(rounded);
  roundings_.push_back({values, block_values, rounded});
}

void MatMulRunner::Flush() {
  if (!roundings_.empty()) {
    const int grain = CeilDiv(kValuesPerRoundingTask, Size(roundings_[0].row));
    pool_.ForEach(Size(roundings_), grain, [&](int i) {
      const auto& [row, block_values, out] = roundings_[i];
      vector_.round_to_int8(row, block_values, out);
    });
    is_rounded_.assign(is_rounded_.size(), false);
  }
  CutIntoTasks();
  pool_.For(Size(tasks_), [&](int i, int /*thread*/) { RunTask(tasks_[i]); });

  roundings_.clear();
  inputs_.clear();
  outputs_.clear();
  products_.clear();
  tasks_.clear();
}

void MatMulRunner::CutIntoTasks() {
  int64_t total_bytes = 0;
  for (const Product& product : products_) {
    total_bytes += product.weights.shape.file_bytes();
  }
  const int64_t task_bytes = std::min(
      kMaxTaskBytes, total_bytes / (kTasksPerThread * pool_.threads()));
  for (const Product& product : products_) {
    if (product.rows == 0) continue;
    const MatrixShape& shape = product.weights.shape;
    const auto columns = static_cast<int>(
        RoundUp(task_bytes / shape.row_bytes() + 1, vector_.panel_rows));
    for (int first = 0; first < shape.rows; first += columns) {
      tasks_.push_back(
          {&product, first, std::min(first + columns, shape.rows)});
    }
  }
}

void MatMulRunner::RunTask(const Task& task) const {
  const Product& product = *task.product;
  alignas(64) float tile[kTileRows * kPackRows];
  alignas(64) float gate_tile[kTileRows * kPackRows];
  const int tile_rows = CeilDiv(product.rows, CeilDiv(product.rows, kTileRows));
  for (int first = 0; first < product.rows; first += tile_rows) {
    const int rows = std::min(tile_rows, product.rows - first);
    for (int column = task.first_column; column < task.end_column;
         column += vector_.panel_rows) {
      const auto multiply = [&](const Matrix& matrix, int input, float* to) {
        panel_kernels_[static_cast<int>(matrix.shape.type)](
            matrix.data + column * matrix.shape.row_bytes(), matrix.shape.cols,
            std::span(inputs_).subspan(input + first, rows), to);
      };
      multiply(product.weights, product.first_input, tile);
      if (product.gate != nullptr) {
        multiply(*product.gate, product.first_gate_input, gate_tile);
        vector_.gate_tile(gate_tile, rows, tile);
      }
      vector_.store_tile(
          tile, std::span(outputs_).subspan(product.first_output + first, rows),
          column, std::min(vector_.panel_rows, task.end_column - column));
    }
  }
}

}  // namespace amoeba::cpu
