#include "kernels/cuda/products/products.h"

#include <glog/logging.h>

#include <algorithm>
#include <bit>

#include "base/round.h"

namespace amoeba::cuda {
namespace {

// The most bytes of rows that a task lists.
constexpr size_t kTaskListBytes =
    sizeof(int32_t) * 2 * kMaxTaskTiles * kTileRows;
// Enough launches to outweigh the cost of timing them.
constexpr int kTimedLaunches = 3;

int64_t InnerFloats(const OpLimits& limits) {
  return int64_t{limits.expert_rows} * RoundUp(limits.expert_width, 256);
}

// Floats take the most room of all the forms.
int64_t PreparedChunks(const OpLimits& limits) {
  constexpr int kCols = ChunkCols(InputForm::kFloats);
  return std::max(int64_t{limits.rows} * CeilDiv(limits.cols, kCols),
                  InnerFloats(limits) / kCols);
}

Operand OperandOf(const Matrix& matrix, const float* bias) {
  const MatrixShape& shape = matrix.shape;
  const int64_t panel_bytes = kPanelRows * shape.row_bytes();
  return {.data = matrix.data,
          .bias = bias,
          .panel_bytes = static_cast<int>(panel_bytes),
          .chunk_bytes = static_cast<int>(
              panel_bytes * ChunkCols(FormOf(shape.type)) / shape.cols),
          .type = shape.type};
}

ProductTarget TargetOf(const Matrix& weights, const float* bias,
                       Tensor<float> out) {
  return {.operands = {OperandOf(weights, bias)},
          .out = out.data,
          .out_stride = out.cols,
          .outputs = weights.shape.rows};
}

InputForm FormOf(const ProductTarget& target) {
  return cuda::FormOf(target.operands[0].type);
}

InputRows InputsOf(Tensor<const float> x) {
  return {.data = x.data, .rows = x.rows, .cols = x.cols, .row_stride = x.cols};
}

int PowerOfTwo(int least) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(least)));
}

}  // namespace

std::vector<AnyKernel> Products::Kernels() {
  std::vector<AnyKernel> kernels = {EmbedKernel()};
  for (const InputForm form : kInputForms) {
    constexpr int kWarpTiles = kMaxBlockTiles / kMaxProductWarps;
    kernels.emplace_back(PrepareKernel(form));
    kernels.emplace_back(RowKernel(form, kMaxProductWarps, 2));
    kernels.emplace_back(TileKernel(form, kMaxProductWarps, kWarpTiles));
  }
  return kernels;
}

int64_t Products::ScratchBytes(const OpLimits& limits) {
  return int64_t{sizeof(InputChunk)} * PreparedChunks(limits) +
         int64_t{sizeof(float)} * InnerFloats(limits);
}

Products::Products(Launcher& launcher, LaunchTuner& tuner,
                   const OpLimits& limits, std::byte* scratch)
    : launcher_(launcher),
      tuner_(tuner),
      limits_(limits),
      prepared_(reinterpret_cast<InputChunk*>(scratch)),
      inner_(reinterpret_cast<float*>(prepared_ + PreparedChunks(limits))) {}

void Products::Embed(const Matrix& table, std::span<const int32_t> tokens,
                     float scale, Tensor<float> out) {
  EmbedArgs args = {
      .table = OperandOf(table, nullptr), .scale = scale, .out = out};
  launcher_.Fill(args.tokens, tokens);
  const Kernel<EmbedArgs> kernel = EmbedKernel();
  launcher_.Launch(kernel, {out.rows, CeilDiv(out.cols, kernel.threads)}, args);
}

void Products::MatMul(Tensor<const float> x,
                      std::span<const Projection> projections) {
  std::vector<Product> products;
  for (const auto& [weights, out, bias] : projections) {
    products.push_back({TargetOf(weights, bias, out), x.rows, {}, {}});
  }
  Run(InputsOf(x), {}, products);
}

void Products::MatMulHeads(Tensor<const float> x, std::span<const Matrix> heads,
                           Tensor<float> out) {
  const int count = static_cast<int>(heads.size());
  const MatrixShape& shape = heads[0].shape;
  InputRows inputs = InputsOf(x);
  inputs.cols = shape.cols;
  inputs.slice_stride = x.cols / count;
  // Narrow heads take more room than their row, since each fills its chunks up.
  const int64_t head_chunks =
      int64_t{x.rows} * CeilDiv(shape.cols, ChunkCols(FormOf(shape.type)));
  const int batch = static_cast<int>(
      std::clamp<int64_t>(PreparedChunks(limits_) / head_chunks, 1, count));
  for (int first = 0; first < count; first += batch) {
    inputs.data = x.data + int64_t{first} * inputs.slice_stride;
    inputs.slices = std::min(batch, count - first);
    std::vector<Product> products;
    for (int i = 0; i < inputs.slices; ++i) {
      ProductTarget target = TargetOf(heads[first + i], nullptr, out);
      target.out += int64_t{first + i} * (out.cols / count);
      products.push_back({target, x.rows, {i * x.rows}, {}});
    }
    Run(inputs, {}, products);
  }
}

void Products::RunExperts(const Activation& activation, Tensor<const float> x,
                          std::span<const ExpertGroup> groups,
                          Tensor<float> out) {
  if (groups.empty()) return;
  Tensor<float> inner = {inner_, 0, groups[0].weights.up.shape.rows};
  std::vector<Product> lone_gates;
  std::vector<Product> ups;
  std::vector<Product> downs;
  for (const auto& [weights, in_rows, out_rows, biases] : groups) {
    const int rows = static_cast<int>(in_rows.size());
    if (rows == 0) continue;
    const Rows in = {.list = in_rows};
    const Rows own = {.first = inner.rows};
    inner.rows += rows;
    ProductTarget up = TargetOf(weights.up, biases.up, inner);
    if (weights.gate.data == nullptr) {
      up.ending = Ending::kActivated;
    } else if (FormOf(weights.gate.shape.type) == FormOf(up)) {
      up.ending = Ending::kGated;
      up.operands[1] = OperandOf(weights.gate, biases.gate);
    } else {
      up.ending = Ending::kGatedByOutput;
      lone_gates.push_back(
          {TargetOf(weights.gate, biases.gate, inner), rows, in, own});
    }
    ups.push_back({up, rows, in, own});
    downs.push_back({TargetOf(weights.down, biases.down, out),
                     rows,
                     own,
                     {.list = out_rows}});
  }
  CHECK_LE(inner.size(), InnerFloats(limits_));
  Run(InputsOf(x), activation, lone_gates);
  Run(InputsOf(x), activation, ups);
  Run(InputsOf(inner), activation, downs);
}

void Products::Run(const InputRows& inputs, const Activation& activation,
                   std::span<Product> products) {
  while (!products.empty()) {
    const InputForm form = FormOf(products[0].target);
    const auto others = std::ranges::partition(
        products,
        [form](const Product& it) { return FormOf(it.target) == form; });
    Tune(inputs, activation, products.first(products.size() - others.size()));
    products = others;
  }
}

void Products::Tune(const InputRows& inputs, const Activation& activation,
                    std::span<const Product> products) {
  int operands = 0;
  int panels = 0;
  int rows = 0;
  int most_rows = 0;
  bool repeatable = true;
  for (const Product& product : products) {
    operands = std::max(operands, product.target.operand_count());
    panels += CeilDiv(product.target.outputs, kPanelRows);
    rows += product.rows;
    most_rows = std::max(most_rows, product.rows);
    repeatable &= product.target.ending != Ending::kGatedByOutput;
  }
  const Workload work = {
      .type = products[0].target.operands[0].type,
      .operands = operands,
      .cols = inputs.cols,
      .panels = PowerOfTwo(panels),
      .mean_rows = PowerOfTwo(CeilDiv(rows, products.size())),
      .most_rows = PowerOfTwo(most_rows)};
  const std::vector<LaunchShape> shapes =
      ShapesFor(work, launcher_.device().multiprocessors);
  const auto seconds = [&](int variant) {
    return launcher_.queue().Seconds([&] {
      for (int i = 0; i < kTimedLaunches; ++i) {
        Launch(inputs, activation, products, shapes[variant]);
      }
    });
  };
  const int variants = static_cast<int>(shapes.size());
  const int chosen =
      repeatable ? tuner_.Choose(work.Name(), variants, seconds) : 0;
  Launch(inputs, activation, products, shapes[chosen]);
}

void Products::Launch(const InputRows& inputs, const Activation& activation,
                      std::span<const Product> products,
                      const LaunchShape& shape) {
  if (shape.task_rows > 1) {
    const InputForm form = FormOf(products[0].target);
    const int chunks =
        inputs.rows * inputs.slices * CeilDiv(inputs.cols, ChunkCols(form));
    CHECK_LE(chunks, PreparedChunks(limits_));
    const Kernel<PrepareArgs> kernel = PrepareKernel(form);
    launcher_.Launch(kernel, {CeilDiv(chunks, kernel.threads / kWarpLanes)},
                     {inputs, prepared_});
  }
  ProductArgs args = {.inputs = inputs,
                      .prepared = prepared_,
                      .activation = activation,
                      .splits = shape.splits,
                      .panels = shape.panels};
  for (const auto& [target, rows, in, out] : products) {
    for (int first = 0; first < rows; first += shape.task_rows) {
      const size_t staged = sizeof(ProductTask) * (tasks_.size() + 1) +
                            sizeof(int32_t) * lists_.size() + kTaskListBytes;
      if (staged > Launcher::kMaxStagedBytes) Flush(args, shape);
      const int count = std::min(shape.task_rows, rows - first);
      tasks_.push_back(
          {target, RunOf(in, first, count), RunOf(out, first, count), count});
    }
  }
  Flush(args, shape);
}

RowRun Products::RunOf(const Rows& rows, int first, int count) {
  if (rows.list.empty()) return {rows.first + first};
  if (count == 1) return {rows.list[first]};
  const RowRun run = {static_cast<int>(lists_.size()), true};
  const std::span<const int32_t> part = rows.list.subspan(first, count);
  lists_.insert(lists_.end(), part.begin(), part.end());
  return run;
}

void Products::Flush(ProductArgs& args, const LaunchShape& shape) {
  int outputs = 0;
  args.warp_tiles = 0;
  for (const ProductTask& task : tasks_) {
    outputs = std::max(outputs, task.target.outputs);
    args.warp_tiles =
        std::max(args.warp_tiles,
                 task.target.operand_count() * CeilDiv(task.rows, kTileRows));
  }
  if (!lists_.empty()) args.lists = launcher_.Stage<int32_t>(lists_);
  launcher_.Fill(args.tasks, tasks_);
  const auto kernel = shape.task_rows == 1 ? RowKernel : TileKernel;
  launcher_.Launch(kernel(FormOf(tasks_[0].target), shape.splits * shape.panels,
                          args.warp_tiles),
                   {CeilDiv(outputs, kPanelRows * shape.panels),
                    static_cast<int>(tasks_.size())},
                   args);
  tasks_.clear();
  lists_.clear();
}

}  // namespace amoeba::cuda
