#include "kernels/cuda/products/products.h"

#include <glog/logging.h>

#include <algorithm>
#include <array>

#include "base/round.h"

namespace amoeba::cuda {
namespace {

int64_t InnerFloats(const OpLimits& limits) {
  return int64_t{limits.expert_rows} * RoundUp(limits.expert_width, 256);
}

// Floats take the most room of all the forms.
int64_t PreparedChunks(const OpLimits& limits) {
  constexpr int kCols = ChunkCols(InputForm::kFloats);
  return std::max(int64_t{limits.rows} * CeilDiv(limits.cols, kCols),
                  InnerFloats(limits) / kCols);
}

ProductTarget TargetOf(const Matrix& weights, const float* bias,
                       Tensor<float> out) {
  return {.operands = {OperandOf(weights, bias)},
          .out = out.data,
          .out_stride = out.cols,
          .outputs = weights.shape.rows};
}

InputRows InputsOf(Tensor<const float> x) {
  return {.data = x.data, .rows = x.rows, .cols = x.cols, .row_stride = x.cols};
}

}  // namespace

std::vector<AnyKernel> Products::Kernels() {
  std::vector<AnyKernel> kernels = {EmbedKernel()};
  for (const InputForm form : kInputForms) {
    kernels.emplace_back(PrepareKernel(form));
    kernels.emplace_back(RowKernel(form, 1, 1));
    kernels.emplace_back(TileKernel(form, 1, 1, 0));
    if (!IsInt8(form)) kernels.emplace_back(RouterKernel(form, 1));
  }
  return kernels;
}

int64_t Products::ScratchBytes(const OpLimits& limits) {
  return int64_t{sizeof(InputChunk)} * PreparedChunks(limits) +
         int64_t{sizeof(float)} * InnerFloats(limits);
}

Products::Products(Launcher& launcher, LaunchTuner& tuner,
                   const OpLimits& limits, std::byte* scratch,
                   int32_t* counters)
    : launcher_(launcher),
      prepared_chunks_(PreparedChunks(limits)),
      inner_(reinterpret_cast<float*>(scratch +
                                      prepared_chunks_ * sizeof(InputChunk)),
             InnerFloats(limits)),
      runner_(
          launcher, tuner,
          std::span(reinterpret_cast<InputChunk*>(scratch), prepared_chunks_),
          counters) {}

void Products::Embed(const Matrix& table, std::span<const int32_t> tokens,
                     float scale, Tensor<float> out) {
  EmbedArgs args = {
      .table = OperandOf(table, nullptr), .scale = scale, .out = out};
  launcher_.Fill(args.tokens, tokens);
  const Kernel<EmbedArgs> kernel = EmbedKernel();
  launcher_.Launch(kernel, {out.rows, CeilDiv(out.cols, kernel.threads)}, args);
}

std::span<Product> Products::ProductsOf(std::span<const Projection> projections,
                                        int rows) {
  products_.clear();
  for (const auto& [weights, out, bias] : projections) {
    products_.push_back({TargetOf(weights, bias, out), rows});
  }
  return products_;
}

void Products::MatMul(Tensor<const float> x,
                      std::span<const Projection> projections) {
  runner_.Run({InputsOf(x)}, ProductsOf(projections, x.rows));
}

void Products::MatMulAdd(Tensor<const float> x, const Projection& projection,
                         float scale, Tensor<float> sums) {
  Product product = {TargetOf(projection.weights, projection.bias, sums),
                     x.rows};
  product.target.ending = Ending::kAdded;
  runner_.Run({.inputs = InputsOf(x), .scale = scale}, {&product, 1});
}

bool Products::TryNormMatMul(Tensor<const float> x, const RmsWeights& norm,
                             Tensor<float> normed,
                             std::span<const Projection> projections,
                             const ExpertChoice* choice) {
  if (x.rows > kMaxRowKernelRows || x.cols > kMaxFusedNormCols) return false;
  ProductArgs args = {.inputs = InputsOf(x), .fusions = {norm, normed.data}};
  if (choice != nullptr) {
    if (IsInt8(FormOf(projections[0].weights.shape.type))) return false;
    args.fusions.route = {projections[0].out, *choice};
  }
  runner_.Run(args, ProductsOf(projections, x.rows));
  return true;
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
      std::clamp<int64_t>(prepared_chunks_ / head_chunks, 1, count));
  for (int first = 0; first < count; first += batch) {
    inputs.data = x.data + int64_t{first} * inputs.slice_stride;
    inputs.slices = std::min(batch, count - first);
    products_.clear();
    for (int i = 0; i < inputs.slices; ++i) {
      ProductTarget target = TargetOf(heads[first + i], nullptr, out);
      target.out += int64_t{first + i} * (out.cols / count);
      products_.push_back({target, x.rows, {i * x.rows}, {}});
    }
    runner_.Run({inputs}, products_);
  }
}

void Products::AddExpert(const ExpertGroup& group, Tensor<float> inner,
                         int first, Tensor<float> out) {
  const auto& [weights, in_rows, out_rows, biases] = group;
  const int rows = static_cast<int>(in_rows.size());
  const Product::Rows in = {.list = in_rows};
  const Product::Rows results = {.list = out_rows};
  Product::Rows own = {.first = first};
  if (weights.down.data == nullptr) {
    inner = out;
    own = results;
  } else {
    downs_.push_back({TargetOf(weights.down, biases.down, out), rows,
                      weights.up.data != nullptr ? own : in, results});
  }
  if (weights.up.data == nullptr) return;
  ProductTarget up = TargetOf(weights.up, biases.up, inner);
  if (weights.gate.data == nullptr) {
    up.ending = Ending::kActivated;
  } else if (FormOf(weights.gate.shape.type) == FormOf(weights.up.shape.type)) {
    up.ending = Ending::kGated;
    up.operands[1] = OperandOf(weights.gate, biases.gate);
  } else {
    up.ending = Ending::kGatedByOutput;
    lone_gates_.push_back(
        {TargetOf(weights.gate, biases.gate, inner), rows, in, own});
  }
  ups_.push_back({up, rows, in, own});
}

void Products::RunExperts(const Activation& activation, Tensor<const float> x,
                          std::span<const ExpertGroup> groups,
                          Tensor<float> out) {
  if (groups.empty()) return;
  lone_gates_ = ups_ = downs_ = {};
  Tensor<float> inner = {inner_.data(), 0, groups[0].weights.up.shape.rows};
  for (const ExpertGroup& group : groups) {
    if (!group.in_rows.empty()) AddExpert(group, inner, inner.rows, out);
    inner.rows += static_cast<int>(group.in_rows.size());
  }
  CHECK_LE(inner.size(), std::ssize(inner_));
  runner_.Run({InputsOf(x), activation}, lone_gates_);
  runner_.Run({InputsOf(x), activation}, ups_);
  runner_.Run({ups_.empty() ? InputsOf(x) : InputsOf(inner), activation},
              downs_);
}

bool Products::RunChosenExperts(const Activation& activation,
                                Tensor<const float> x, const ExpertBank& bank,
                                Tensor<const int32_t> choices,
                                Tensor<float> parts,
                                const std::optional<WeightedSum>& sum) {
  const auto count = static_cast<int>(choices.size());
  const Tensor<float> inner = {inner_.data(), count, bank.first.up.shape.rows};
  CHECK_LE(inner.size(), std::ssize(inner_));
  CHECK_LE(count, kMaxGridHeight);
  lone_gates_ = ups_ = downs_ = {};
  constexpr std::array kOneRow = {0};
  AddExpert({bank.first, kOneRow, kOneRow}, inner, 0, parts);

  ProductArgs args = {.inputs = InputsOf(x),
                      .activation = activation,
                      .choices = {choices.data,
                                  count,
                                  choices.cols,
                                  bank.slots,
                                  bank.slot_bytes,
                                  bank.biases,
                                  {&ExpertBiases::gate, &ExpertBiases::gate}}};
  runner_.Run(args, lone_gates_);
  args.choices.bias_of[0] = &ExpertBiases::up;
  runner_.Run(args, ups_);

  args.inputs = InputsOf(inner);
  args.choices.per_input = 1;
  args.choices.bias_of[0] = &ExpertBiases::down;
  const bool sums =
      sum && x.rows * CeilDiv(parts.cols, kPanelRows) <= kProductCounters;
  if (sums) args.fusions.sum = *sum;
  runner_.Run(args, downs_);
  return sums;
}

}  // namespace amoeba::cuda
