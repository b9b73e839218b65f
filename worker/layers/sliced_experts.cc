#include "worker/layers/sliced_experts.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"

namespace amoeba {
namespace {

// The two halves of `whole`, between which its rows are `inner_rows`.
std::pair<ExpertGroup, ExpertGroup> Halves(
    const ExpertGroup& whole, std::span<const int32_t> inner_rows) {
  ExpertGroup up = whole;
  up.weights.down = {};
  up.out_rows = inner_rows;
  ExpertGroup down = whole;
  down.weights.gate = down.weights.up = {};
  down.in_rows = inner_rows;
  return {up, down};
}

}  // namespace

std::span<const ExpertDemand> SlicedExperts::Batch(
    std::span<const ExpertDemand> demands, const StepContext& context) {
  return demands.first(
      std::min<size_t>(demands.size(), context.placement.pinned_experts));
}

absl::Status SlicedExperts::Run(std::span<const ExpertDemand> demands,
                                const Dispatch& dispatch,
                                Tensor<const float> inputs, int block,
                                Tensor<float> parts,
                                const StepContext& context) {
  while (!demands.empty()) {
    const std::span<const ExpertDemand> batch = Batch(demands, context);
    ABSL_RETURN_IF_ERROR(
        RunBatch(batch, dispatch, inputs, block, parts, context));
    demands = demands.subspan(batch.size());
    if (!demands.empty()) cache_.Request(ops_.layer, Batch(demands, context));
  }
  return absl::OkStatus();
}

absl::Status SlicedExperts::RunBatch(std::span<const ExpertDemand> batch,
                                     const Dispatch& dispatch,
                                     Tensor<const float> inputs, int block,
                                     Tensor<float> parts,
                                     const StepContext& context) {
  const FfnSpec& ffn = ops_.model.layers[ops_.layer].ffn;
  Peers& peers = *ops_.peers;
  // Experts arrive in another order on each rank, so rows go by the batch's.
  first_rows_.resize(ffn.experts.size());
  int rows = 0;
  for (const auto& [expert, count] : batch)
    first_rows_[expert] = std::exchange(rows, rows + count);
  while (std::ssize(inner_rows_) < rows)
    inner_rows_.push_back(static_cast<int32_t>(inner_rows_.size()));
  const Split split = ops_.model.part.OfRows(ffn.experts[0].down.shape.cols);
  const Tensor<float> own = peers.Room(rows, split);
  const Tensor<float> inner = ops_.buffers.inner.As(rows, split.total);

  downs_.clear();
  const absl::Status status =
      cache_.Run([&](std::span<const ReadyExpert> wave)
                     -> absl::StatusOr<std::shared_ptr<Event>> {
        ABSL_RETURN_IF_ERROR(context.on_progress());
        ups_.clear();
        for (const auto& [expert, weights] : wave) {
          const Dispatch::Work& work = dispatch.work(expert);
          const auto [up, down] =
              Halves({weights, work.inputs, work.parts,
                      ops_.weights.biases(ffn.experts[expert])},
                     std::span(inner_rows_)
                         .subspan(first_rows_[expert], work.inputs.size()));
          ups_.push_back(up);
          downs_.push_back(down);
        }
        ops_.stream.RunExperts(ffn.activation, inputs, ups_, own);
        return std::shared_ptr<Event>();
      });
  if (status.ok()) {
    peers.Add(split, own, inner, block);
    peers.Gather();
  }
  // Even after an error, since the cache counts these experts as packed.
  if (!downs_.empty())
    ops_.stream.RunExperts(ffn.activation, inner, downs_, parts);
  cache_.Release(ops_.stream.Record());
  return status.ok() ? peers.status() : status;
}

void SlicedExperts::Combine(Tensor<const float> parts,
                            std::span<const int32_t> rows,
                            const WeightedSum& sum) {
  const ModelPart& part = ops_.model.part;
  const Split split = part.OfRows(sum.x.cols);
  const Tensor<float> own = ops_.peers->Room(sum.x.rows, split);
  ops_.stream.CopyColumns(sum.x, part.First(split), own, 0, own.cols);
  ops_.stream.Combine(parts, rows, sum.weights, sum.scale, own);
  ops_.peers->Add(split, own, sum.x);
  ops_.peers->Gather();
}

void SlicedExperts::RunShared(const Activation& activation,
                              Tensor<const float> x, const ExpertGroup& group,
                              Tensor<float> out) {
  const auto run = [&](const ExpertGroup& half, Tensor<const float> from,
                       Tensor<float> to, int block) {
    const Split split = ops_.model.part.OfRows(to.cols);
    const Tensor<float> own = ops_.peers->Room(x.rows, split);
    ops_.stream.RunExperts(activation, from, {&half, 1}, own);
    ops_.peers->Add(split, own, to, block);
    ops_.peers->Gather();
  };
  const auto [up, down] = Halves(group, group.in_rows);
  const MatrixShape& shape = down.weights.down.shape;
  const Tensor<float> inner = ops_.buffers.inner.As(x.rows, shape.cols);
  run(up, x, inner, Int8BlockValues(shape.type));
  run(down, inner, out, 0);
}

}  // namespace amoeba
