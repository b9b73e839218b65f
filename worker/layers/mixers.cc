#include "worker/layers/mixers.h"

#include <array>
#include <variant>

namespace amoeba {

Mixers::Mixers(const LayerOps& ops, Positions& positions, std::byte* pool)
    : ops_(ops), positions_(positions), layout_(ops.model), pool_(pool) {}

void Mixers::Run(const StepBatch& batch) {
  const LayerSpec& layer = ops_.model.layers[ops_.layer];
  std::visit([&](const auto& spec) { Mix(spec, batch); }, layer.mixer);
  if (!layer.cross_attention) return;
  const AttentionSpec& cross = *layer.cross_attention;
  ops_.Apply(cross.query,
             ops_.NormResidual("cross-attention", cross.norm, batch.rows()),
             ops_.buffers.queries);
  ops_.AddToResidual(cross.output, Attend(cross, batch.sources, batch.rows()));
}

void Mixers::StoreSource(const StepBatch& source, Tensor<const float> encoded) {
  const AttentionSpec& spec = *ops_.model.layers[ops_.layer].cross_attention;
  const Projection keys =
      ops_.Project(spec.key, encoded.rows, ops_.buffers.keys);
  const Projection values =
      ops_.Project(spec.value, encoded.rows, ops_.buffers.values);
  ops_.MatMul(encoded, std::array{keys, values});
  ops_.stream.StoreKv(keys.out, values.out, source.sequences(),
                      Pages(spec.kv_heads, spec.head_dim));
}

KvPages Mixers::Pages(int kv_heads, int head_dim, int latent_dim) const {
  const auto [group, offset] = place().tables[0];
  return {pool_ + offset, layout_.page_bytes, kv_heads,
          head_dim,       latent_dim,         layout_.groups[group].type};
}

EntryPages Mixers::Store(Tensor<const float> x, int table,
                         const StepBatch& batch, int rate) {
  const EntryPages pages = Entries(table, x.cols, rate);
  ops_.stream.StoreEntries(x, Sequences(batch, table), pages);
  return pages;
}

void Mixers::Convolve(const WeightRef& weights, const float* bias, int piece,
                      Tensor<const float> x, const StepBatch& batch,
                      Tensor<float> out) {
  for (const StepBatch::Round& round : batch.rounds) {
    ops_.stream.Convolve(
        x, {ops_.weights.table(weights), x.cols, weights.shape.cols}, bias,
        round.runs, States({&place().pieces[piece], 1}, round), out);
  }
}

void Mixers::Recur(const DeltaRuleParams& params, Tensor<const float> mixed,
                   Tensor<const float> time_steps,
                   Tensor<const float> strengths, const StepBatch& batch,
                   Tensor<float> out) {
  for (const StepBatch::Round& round : batch.rounds) {
    ops_.stream.DeltaRule(
        params, mixed, time_steps, strengths, round.runs,
        States(std::span(place().pieces).last(params.value_heads), round), out);
  }
}

std::span<const Matrix> Mixers::Matrices(std::span<const WeightRef> heads) {
  matrices_.clear();
  for (const WeightRef& head : heads) {
    matrices_.push_back(ops_.weights.matrix(head));
  }
  return matrices_;
}

std::span<const StateUpdate> Mixers::States(
    std::span<const PageLayout::Piece> pieces, const StepBatch::Round& round) {
  states_.clear();
  for (size_t i = 0; i < round.runs.size(); ++i) {
    for (const PageLayout::Piece& piece : pieces) {
      const auto in = [&](std::span<const int32_t> pages) {
        return pages.empty()
                   ? nullptr
                   : reinterpret_cast<float*>(
                         pool_ + pages[piece.page] * layout_.page_bytes +
                         piece.offset);
      };
      states_.push_back({in(round.from[i]), in(round.to[i])});
    }
  }
  return states_;
}

}  // namespace amoeba
