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
    panel_kernels_[i] = SelectPanelKernel(set, kBlockFormats[i].type);
  }
}

void MatMulRunner::MatMul(Tensor<const float> x,
                          std::span<const Projection> projections) {
  for (const auto& [weights, out, bias] : projections) {
    products_.push_back(
        {{weights, bias, Size(inputs_)}, x.rows, Size(outputs_)});
    for (int row = 0; row < x.rows; ++row) {
      AddInput(x, row, weights.shape.type);
      outputs_.push_back(out.Row(row));
    }
  }
  Flush();
}

void MatMulRunner::MatMulHeads(Tensor<const float> x,
                               std::span<const Matrix> heads,
                               Tensor<float> out) {
  CHECK(x.rows <= limits_.rows && x.cols <= limits_.cols);
  const int in_width = x.cols / Size(heads);
  const int out_width = out.cols / Size(heads);
  std::byte* room = rounded_x_;
  for (int head = 0; head < Size(heads); ++head) {
    const MatrixShape& shape = heads[head].shape;
    products_.push_back(
        {{heads[head], nullptr, Size(inputs_)}, x.rows, Size(outputs_)});
    for (int row = 0; row < x.rows; ++row) {
      AddLoneInput(x.RowSpan(row).subspan(head * in_width, shape.cols),
                   shape.type, room);
      outputs_.push_back(out.Row(row) + head * out_width);
    }
  }
  Flush();
}

void MatMulRunner::RunExperts(const Activation& activation,
                              Tensor<const float> x,
                              std::span<const ExpertGroup> groups,
                              Tensor<float> out) {
  if (groups.empty()) return;
  Tensor<float> inner = {inner_, 0, groups[0].weights.up.shape.rows};
  for (const auto& [weights, in_rows, out_rows, biases] : groups) {
    const int rows = Size(in_rows);
    products_.push_back({{weights.up, biases.up, Size(inputs_)},
                         rows,
                         Size(outputs_),
                         &activation,
                         {weights.gate, biases.gate, Size(inputs_) + rows}});
    for (const int row : in_rows) {
      AddInput(x, row, weights.up.shape.type);
      outputs_.push_back(inner.Row(Size(outputs_)));
    }
    if (weights.gate.data == nullptr) continue;
    for (const int row : in_rows) AddInput(x, row, weights.gate.shape.type);
  }
  inner.rows = Size(outputs_);
  CHECK_LE(inner.size(), int64_t{limits_.expert_rows} * limits_.expert_width);
  CHECK_LE(inner.rows * Int8RowBytes(inner.cols), RoundedInnerBytes(limits_));
  Flush();

  for (const auto& [weights, in_rows, out_rows, biases] : groups) {
    products_.push_back({{weights.down, biases.down, Size(inputs_)},
                         Size(out_rows),
                         Size(outputs_)});
    std::byte* room =
        rounded_inner_ + Size(outputs_) * Int8RowBytes(inner.cols);
    for (const int row : out_rows) {
      AddLoneInput(inner.RowSpan(Size(outputs_)), weights.down.shape.type,
                   room);
      outputs_.push_back(out.Row(row));
    }
  }
  Flush();
}

void MatMulRunner::AddInput(Tensor<const float> x, int row, WeightType type) {
  const int block_values = Int8BlockValues(type);
  if (block_values == 0) {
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

void MatMulRunner::AddLoneInput(std::span<const float> values, WeightType type,
                                std::byte*& room) {
  const int block_values = Int8BlockValues(type);
  if (block_values == 0) {
    inputs_.push_back(reinterpret_cast<const std::byte*>(values.data()));
    return;
  }
  inputs_.push_back(room);
  roundings_.push_back({values, block_values, room});
  room += values.size() / 32 * sizeof(Int8Block<32>);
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
    total_bytes += product.main.weights.shape.file_bytes();
  }
  const int64_t task_bytes = std::min(
      kMaxTaskBytes, total_bytes / (kTasksPerThread * pool_.threads()));
  for (const Product& product : products_) {
    if (product.rows == 0) continue;
    const MatrixShape& shape = product.main.weights.shape;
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
      const int count = std::min(vector_.panel_rows, task.end_column - column);
      const auto multiply = [&](const Factor& factor, float* to) {
        const auto& [shape, data] = factor.weights;
        panel_kernels_[static_cast<int>(shape.type)](
            data + column * shape.row_bytes(), shape.cols,
            std::span(inputs_).subspan(factor.first_input + first, rows), to);
        if (factor.bias != nullptr) {
          vector_.bias_tile(factor.bias + column, count, rows, to);
        }
      };
      multiply(product.main, tile);
      if (product.activation != nullptr) {
        const bool gated = product.gate.weights.data != nullptr;
        if (gated) multiply(product.gate, gate_tile);
        vector_.activate_tile(*product.activation, gated ? gate_tile : nullptr,
                              rows, tile);
      }
      vector_.store_tile(
          tile, std::span(outputs_).subspan(product.first_output + first, rows),
          column, count);
    }
  }
}

}  // namespace amoeba::cpu
