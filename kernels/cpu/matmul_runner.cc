#include "kernels/cpu/matmul_runner.h"

#include <glog/logging.h>

#include <algorithm>

#include "kernels/packing.h"

namespace amoeba::cpu {
namespace {

// A task's weights stay in the second-level cache while its inputs pass by.
constexpr int64_t kMaxTaskBytes = 128 << 10;
// Enough to even out the threads' finishing times.
constexpr int64_t kTasksPerThread = 32;
// Less than this is quicker to round than to hand to another thread.
constexpr int kValuesPerRoundingTask = 8192;
// Experts run about this many rows at a time, so that what passes between their
// two products stays in the cache and takes little of the budget.
constexpr int kBatchRows = 192;

// The room for the rows of the forms before `end`.
int64_t RoundedXBytes(const OpLimits& limits,
                      InputForm end = InputForm::kFloats) {
  int64_t bytes = 0;
  for (int form = 0; form < static_cast<int>(end); ++form) {
    bytes += RoundedStride(static_cast<InputForm>(form), limits.cols);
  }
  return bytes * limits.rows;
}

// In the largest form.
int64_t InnerStride(int width) {
  return RoundedStride(InputForm::kBf16, width);
}

int BatchRows(const OpLimits& limits) {
  return std::min(limits.expert_rows, kBatchRows);
}

int64_t RoundedInnerBytes(const OpLimits& limits) {
  return InnerStride(limits.expert_width) * BatchRows(limits);
}

int64_t InnerValues(const OpLimits& limits) {
  return int64_t{limits.expert_width} * BatchRows(limits);
}

// For one thread's panels. Only as much is touched as the weights' type needs.
int64_t CopyBytes(const OpLimits& limits) {
  return int64_t{sizeof(float)} * kStrands * kPackRows *
         std::max(limits.cols, limits.expert_width);
}

template <typename T>
int Size(const T& list) {
  return static_cast<int>(list.size());
}

}  // namespace

int64_t MatMulRunner::ScratchBytes(const OpLimits& limits, int threads) {
  return threads * CopyBytes(limits) + RoundedXBytes(limits) +
         RoundedInnerBytes(limits) +
         int64_t{sizeof(float)} * InnerValues(limits);
}

MatMulRunner::MatMulRunner(InstructionSet set, Arithmetic arithmetic,
                           const OpLimits& limits, ThreadPool& pool,
                           std::byte* scratch)
    : set_(set),
      arithmetic_(arithmetic),
      limits_(limits),
      vector_(SelectVectorKernels(set)),
      pool_(pool),
      packed_copies_(scratch),
      rounded_x_(scratch + pool.threads() * CopyBytes(limits)),
      rounded_inner_(rounded_x_ + RoundedXBytes(limits)),
      inner_(
          reinterpret_cast<float*>(rounded_inner_ + RoundedInnerBytes(limits))),
      is_rounded_(static_cast<size_t>(InputForm::kFloats) * limits.rows) {
  for (size_t i = 0; i < kBlockFormats.size(); ++i) {
    panel_kernels_[i] =
        SelectPanelKernel(set, kBlockFormats[i].type,
                          arithmetic == Arithmetic::kGpu ? Centring::kInIntegers
                                                         : Centring::kInFloats);
  }
}

void MatMulRunner::MatMul(Tensor<const float> x,
                          std::span<const Projection> projections) {
  is_rounded_.assign(is_rounded_.size(), false);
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
  is_rounded_.assign(is_rounded_.size(), false);
  const Matrix& up = groups[0].weights.up;
  const int width = up.data != nullptr ? up.shape.rows : x.cols;
  const auto most = static_cast<size_t>(
      std::min(InnerValues(limits_) / width,
               RoundedInnerBytes(limits_) / InnerStride(width)));
  CHECK_GT(most, 0U);
  size_t rows = 0;
  for (ExpertGroup group : groups) {
    const size_t whole = group.in_rows.size();
    for (size_t parts = CeilDiv(whole, most); parts > 0; --parts) {
      const size_t count = group.in_rows.size() / parts;
      // A group's later parts must wait for its first to pack the weights.
      if (rows + count > most || group.in_rows.size() < whole) {
        RunBatch(activation, x, out);
        rows = 0;
      }
      rows += count;
      batch_.push_back({group.weights, group.in_rows.first(count),
                        group.out_rows.first(count), group.biases});
      group.in_rows = group.in_rows.subspan(count);
      group.out_rows = group.out_rows.subspan(count);
      if (group.weights.form == ExpertWeights::kPlain) {
        group.weights.form = ExpertWeights::kPacked;
      }
    }
  }
  RunBatch(activation, x, out);
}

void MatMulRunner::RunBatch(const Activation& activation, Tensor<const float> x,
                            Tensor<float> out) {
  if (batch_.empty()) return;
  const ExpertWeights& kind = batch_[0].weights;
  const bool has_up = kind.up.data != nullptr;
  const bool has_down = kind.down.data != nullptr;
  const Tensor<float> inner = {inner_, 0, has_up ? kind.up.shape.rows : x.cols};
  for (const auto& [weights, in_rows, out_rows, biases] : batch_) {
    if (!has_up) break;
    const int rows = Size(in_rows);
    products_.push_back({{weights.up, biases.up, Size(inputs_)},
                         rows,
                         Size(outputs_),
                         &activation,
                         {weights.gate, biases.gate, Size(inputs_) + rows},
                         weights.form});
    for (int i = 0; i < rows; ++i) {
      AddInput(x, in_rows[i], weights.up.shape.type);
      outputs_.push_back(has_down ? inner.Row(Size(outputs_))
                                  : out.Row(out_rows[i]));
    }
    if (weights.gate.data == nullptr) continue;
    for (const int row : in_rows) AddInput(x, row, weights.gate.shape.type);
  }
  if (has_up) Flush();

  for (const auto& [weights, in_rows, out_rows, biases] : batch_) {
    if (!has_down) break;
    products_.push_back({.main = {weights.down, biases.down, Size(inputs_)},
                         .rows = Size(out_rows),
                         .first_output = Size(outputs_),
                         .form = weights.form});
    std::byte* room = rounded_inner_ + Size(outputs_) * InnerStride(inner.cols);
    for (int i = 0; i < Size(out_rows); ++i) {
      AddLoneInput(
          has_up ? inner.RowSpan(Size(outputs_)) : x.RowSpan(in_rows[i]),
          weights.down.shape.type, room);
      outputs_.push_back(out.Row(out_rows[i]));
    }
  }
  if (has_down) Flush();
  batch_.clear();
}

void MatMulRunner::AddInput(Tensor<const float> x, int row, WeightType type) {
  const InputForm form = InputFormOf(set_, type);
  if (form == InputForm::kFloats) {
    inputs_.push_back(reinterpret_cast<const std::byte*>(x.Row(row)));
    return;
  }
  CHECK(row < limits_.rows && x.cols <= limits_.cols);
  const int index = static_cast<int>(form) * limits_.rows + row;
  std::byte* rounded = rounded_x_ + RoundedXBytes(limits_, form) +
                       row * RoundedStride(form, x.cols);
  inputs_.push_back(rounded);
  if (!is_rounded_[index]) {
    is_rounded_[index] = true;
    roundings_.push_back({x.RowSpan(row), form, rounded});
  }
}

void MatMulRunner::AddLoneInput(std::span<const float> values, WeightType type,
                                std::byte*& room) {
  const InputForm form = InputFormOf(set_, type);
  if (form == InputForm::kFloats) {
    inputs_.push_back(reinterpret_cast<const std::byte*>(values.data()));
    return;
  }
  inputs_.push_back(room);
  roundings_.push_back({values, form, room});
  room += RoundedBytes(form, Size(values));
}

void MatMulRunner::Flush() {
  if (!roundings_.empty()) {
    const int grain = CeilDiv(kValuesPerRoundingTask, Size(roundings_[0].row));
    pool_.ForEach(Size(roundings_), grain, [&](int i) {
      const auto& [row, form, out] = roundings_[i];
      vector_.round(row, form, out);
    });
  }
  CutIntoTasks();
  pool_.For(Size(tasks_),
            [&](int i, int thread) { RunTask(tasks_[i], thread); });

  roundings_.clear();
  inputs_.clear();
  outputs_.clear();
  products_.clear();
  tasks_.clear();
}

void MatMulRunner::CutIntoTasks() {
  const auto panels_of = [&](const Product& product) {
    return CeilDiv(product.main.weights.shape.rows, vector_.panel_rows);
  };
  int64_t total_bytes = 0;
  int total_panels = 0;
  for (const Product& product : products_) {
    total_bytes += product.main.weights.shape.file_bytes();
    total_panels += panels_of(product);
  }
  const int64_t task_bytes = std::min(
      kMaxTaskBytes, total_bytes / (kTasksPerThread * pool_.threads()));
  // Unless threads would idle.
  const int strands = total_panels >= kStrands * pool_.threads() ? kStrands : 1;
  for (const Product& product : products_) {
    if (product.rows == 0) continue;
    const int length = CeilDiv(panels_of(product), strands);
    const int64_t panel_bytes =
        vector_.panel_rows * product.main.weights.shape.row_bytes();
    const auto step =
        static_cast<int>(task_bytes / (strands * panel_bytes) + 1);
    for (int first = 0; first < length; first += step) {
      tasks_.push_back(
          {&product, length, first, std::min(first + step, length)});
    }
  }
}

void MatMulRunner::RunTask(const Task& task, int thread) const {
  const Product& product = *task.product;
  const int columns = product.main.weights.shape.rows;
  const int spacing = task.strand_panels * vector_.panel_rows;
  alignas(64) float tiles[kStrands * kTileRows * kPackRows];
  alignas(64) float gate_tiles[kStrands * kTileRows * kPackRows];
  const int tile_rows = CeilDiv(product.rows, CeilDiv(product.rows, kTileRows));
  for (int first = 0; first < product.rows; first += tile_rows) {
    const int rows = std::min(tile_rows, product.rows - first);
    for (int panel = task.first; panel < task.end; ++panel) {
      const int start = panel * vector_.panel_rows;
      const int strands = CeilDiv(columns - start, spacing);
      const auto for_each_tile = [&](float* tile, const auto& visit) {
        for (int column = start; column < columns; column += spacing) {
          visit(column, std::min(vector_.panel_rows, columns - column), tile);
          tile += rows * vector_.panel_rows;
        }
      };
      const auto multiply = [&](const Factor& factor, float* to) {
        const auto& [shape, data] = factor.weights;
        Panels panels = {data + start * shape.row_bytes(),
                         spacing * shape.row_bytes(), strands, shape.cols};
        if (product.form == ExpertWeights::kReadOnly ||
            (product.form == ExpertWeights::kPlain && first == 0)) {
          panels =
              Pack(panels, shape, columns - start - (strands - 1) * spacing,
                   product.form, thread);
        }
        panels.amx = set_ == InstructionSet::kAmx;
        Multiply(shape.type, panels,
                 std::span(inputs_).subspan(factor.first_input + first, rows),
                 to);
        if (factor.bias == nullptr) return;
        for_each_tile(to, [&](int column, int count, float* tile) {
          vector_.bias_tile(factor.bias + column, count, rows, tile);
        });
      };
      multiply(product.main, tiles);
      if (product.activation != nullptr) {
        const bool gated = product.gate.weights.data != nullptr;
        if (gated) multiply(product.gate, gate_tiles);
        vector_.activate_tile(*product.activation, gated ? gate_tiles : nullptr,
                              strands * rows, tiles);
      }
      for_each_tile(tiles, [&](int column, int count, float* tile) {
        vector_.store_tile(
            tile,
            std::span(outputs_).subspan(product.first_output + first, rows),
            column, count);
      });
    }
  }
}

void MatMulRunner::Multiply(WeightType type, const Panels& panels,
                            std::span<const std::byte* const> inputs,
                            float* tiles) const {
  const PanelKernel kernel = panel_kernels_[static_cast<int>(type)];
  if (arithmetic_ == Arithmetic::kCpu || Int8BlockValues(type) == 0) {
    return kernel(panels, inputs, tiles);
  }
  alignas(64) float shares[kStrands * kTileRows * kPackRows];
  const std::byte* run_inputs[kTileRows];
  const std::span totals(tiles,
                         inputs.size() * panels.count * vector_.panel_rows);
  for (int first = 0; first < panels.cols; first += kGpuRunCols) {
    Panels run = panels;
    run.data += vector_.panel_rows * MatrixShape{type, 1, first}.row_bytes();
    run.cols = std::min(kGpuRunCols, panels.cols - first);
    for (size_t i = 0; i < inputs.size(); ++i) {
      run_inputs[i] = inputs[i] + RoundedBytes(InputFormOf(set_, type), first);
    }
    kernel(run, {run_inputs, inputs.size()}, first == 0 ? tiles : shares);
    if (first > 0) vector_.add_scaled(shares, 1, totals);
  }
}

// The panels then are in the cache for their product, which meanwhile fetches
// the next ones. So packing waits for no memory.
Panels MatMulRunner::Pack(const Panels& panels, const MatrixShape& shape,
                          int last_rows, ExpertWeights::Form form,
                          int thread) const {
  const int64_t bytes = vector_.panel_rows * shape.row_bytes();
  CHECK_LE(kStrands * bytes, CopyBytes(limits_));
  std::byte* copies = packed_copies_ + thread * CopyBytes(limits_);
  for (int i = 0; i < panels.count; ++i) {
    MatrixShape panel = {shape.type, vector_.panel_rows, shape.cols};
    if (i == panels.count - 1) panel.rows = std::min(panel.rows, last_rows);
    const std::byte* data = panels.data + i * panels.stride;
    PackPanels(panel, vector_.panel_rows, data, copies + i * bytes,
               /*fetch_ahead=*/false);
    if (form == ExpertWeights::kPlain) {
      std::copy_n(copies + i * bytes, bytes, const_cast<std::byte*>(data));
    }
  }
  return {copies,       bytes, panels.count, panels.cols, panels.data + bytes,
          panels.stride};
}

}  // namespace amoeba::cpu
