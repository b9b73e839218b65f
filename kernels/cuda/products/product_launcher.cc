#include "kernels/cuda/products/product_launcher.h"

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

int PowerOfTwo(int least) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(least)));
}

}  // namespace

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

ProductLauncher::ProductLauncher(Launcher& launcher, LaunchTuner& tuner,
                                 std::span<InputChunk> prepared,
                                 int32_t* counters)
    : launcher_(launcher),
      shapes_(tuner, launcher.device().multiprocessors),
      prepared_(prepared),
      counters_(counters) {}

void ProductLauncher::Run(const ProductArgs& args,
                          std::span<Product> products) {
  while (!products.empty()) {
    const InputForm form = products[0].form();
    const auto others = std::ranges::partition(
        products, [form](const Product& it) { return it.form() == form; });
    const std::span<const Product> alike =
        products.first(products.size() - others.size());
    Launch(args, alike, ShapeFor(args, alike));
    products = others;
  }
}

LaunchShape ProductLauncher::ShapeFor(const ProductArgs& args,
                                      std::span<const Product> products) {
  int operands = 0;
  int panels = 0;
  int rows = 0;
  int most_rows = 0;
  for (const Product& product : products) {
    operands = std::max(operands, product.target.operand_count());
    panels += CeilDiv(product.target.outputs, kPanelRows);
    rows += product.rows;
    most_rows = std::max(most_rows, product.rows);
  }
  return shapes_.For(
      {.type = products[0].target.operands[0].type,
       .operands = operands,
       .cols = args.inputs.cols,
       .panels = PowerOfTwo(panels * std::max(args.choices.count, 1)),
       .mean_rows = PowerOfTwo(CeilDiv(rows, products.size())),
       .most_rows = PowerOfTwo(most_rows),
       .fused = args.choices.count > 0 || args.fusions.norm.weight != nullptr});
}

// A step finds its weights in no cache. So each launch that is timed takes the
// next stretch of the ballast for its weights, whatever that holds.
void ProductLauncher::Tune(std::span<const std::byte> ballast,
                           std::span<float> room) {
  size_t next = 0;
  shapes_.TimeGuesses([&](const Workload& work, const LaunchShape& shape) {
    const size_t panel_bytes =
        MatrixShape{work.type, kPanelRows, work.cols}.file_bytes();
    const auto panels = static_cast<int>(std::min<size_t>(
        {static_cast<size_t>(work.panels), room.size() / kPanelRows,
         ballast.size() / (work.operands * panel_bytes)}));
    if (panels == 0) return 0.0;
    const MatrixShape matrix = {work.type, panels * kPanelRows, work.cols};
    const int rows = std::min<int>(
        work.mean_rows,
        prepared_.size() / CeilDiv(work.cols, ChunkCols(FormOf(work.type))));
    // All rows share one input and one output.
    const ProductArgs args = {
        .inputs = {reinterpret_cast<const float*>(ballast.data()), rows,
                   work.cols}};
    Product product = {
        {.out = room.data(),
         .outputs = matrix.rows,
         .ending = work.operands == 2 ? Ending::kGated : Ending::kPlain},
        rows};
    return launcher_.queue().Seconds([&] {
      for (int i = 0; i < kTimedLaunches; ++i) {
        for (Operand& operand :
             std::span(product.target.operands, work.operands)) {
          if (next + matrix.file_bytes() > ballast.size()) next = 0;
          operand = OperandOf({matrix, &ballast[next]}, nullptr);
          next += RoundUp(matrix.file_bytes(), 256);
        }
        Launch(args, {&product, 1}, shape);
      }
    });
  });
}

void ProductLauncher::Launch(ProductArgs args,
                             std::span<const Product> products,
                             const LaunchShape& shape) {
  if (shape.task_rows > 1) {
    const InputRows& inputs = args.inputs;
    const InputForm form = products[0].form();
    const int chunks =
        inputs.rows * inputs.slices * CeilDiv(inputs.cols, ChunkCols(form));
    CHECK_LE(chunks, std::ssize(prepared_));
    const Kernel<PrepareArgs> kernel = PrepareKernel(form);
    launcher_.Launch(kernel, {CeilDiv(chunks, kernel.threads / kWarpLanes)},
                     {inputs, prepared_.data()});
  }
  args.prepared = prepared_.data();
  args.counters = counters_;
  args.splits = shape.splits;
  args.panels = shape.panels;
  args.staged_rows = shape.staged ? shape.task_rows : 0;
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

RowRun ProductLauncher::RunOf(const Product::Rows& rows, int first, int count) {
  if (rows.list.empty()) return {rows.first + first};
  if (count == 1) return {rows.list[first]};
  const RowRun run = {static_cast<int>(lists_.size()), true};
  const std::span<const int32_t> part = rows.list.subspan(first, count);
  lists_.insert(lists_.end(), part.begin(), part.end());
  return run;
}

void ProductLauncher::Flush(ProductArgs& args, const LaunchShape& shape) {
  int outputs = 0;
  args.warp_tiles = 0;
  for (const ProductTask& task : tasks_) {
    outputs = std::max(outputs, task.target.outputs);
    args.warp_tiles =
        std::max(args.warp_tiles,
                 task.target.operand_count() * CeilDiv(task.rows, kTileRows));
  }
  if (!lists_.empty()) args.lists = launcher_.Stage<int32_t>(lists_);
  launcher_.Hold(args.tasks, tasks_);
  const InputForm form = FormOf(tasks_[0].target.operands[0].type);
  const int warps = shape.splits * shape.panels;
  const Kernel<ProductArgs> kernel =
      shape.task_rows > 1
          ? TileKernel(form, warps, args.warp_tiles, args.staged_rows)
      : args.fusions.route.logits.data != nullptr
          ? RouterKernel(form, warps)
          : RowKernel(form, warps, args.warp_tiles);
  launcher_.Launch(
      kernel,
      {CeilDiv(outputs, kPanelRows * shape.panels),
       std::max(static_cast<int>(tasks_.size()), args.choices.count)},
      args);
  tasks_.clear();
  lists_.clear();
}

}  // namespace amoeba::cuda
