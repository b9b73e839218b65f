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
  ops_.stream.MatMul(encoded, std::array{keys, values});
  ops_.stream.StoreKv(keys.out, values.out, source.sequences(),
                      Pages(spec.kv_heads, spec.head_dim));
}

void Mixers::Mix(const AttentionSpec& spec, const StepBatch& batch) {
  const Activations& buffers = ops_.buffers;
  Stream& stream = ops_.stream;
  const int rows = batch.rows();
  const SequenceBatch sequences = batch.by_group[place().group];
  const int head_dim = spec.head_dim;
  const Tensor<float> queries = buffers.queries.As(rows, spec.heads * head_dim);
  const Projection raw =
      ops_.Project(spec.query, rows, spec.gated ? buffers.wide : queries);
  const Projection keys = ops_.Project(spec.key, rows, buffers.keys);
  const Projection values = ops_.Project(spec.value, rows, buffers.values);
  // Takes the queries, or their gates, from each head of a gated projection.
  const auto take_half = [&](int half) {
    stream.CopyColumns(raw.out.WithCols(2 * head_dim), half * head_dim,
                       queries.WithCols(head_dim), 0, head_dim);
  };

  ops_.ProjectResidual("attention", spec.norm, std::array{raw, keys, values});
  if (spec.gated) take_half(0);
  // Leaves a norm to the fused op if that can do it.
  const auto head_norm = [&](const std::optional<NormSpec>& norm,
                             Tensor<float> x) -> RmsWeights {
    if (!norm) return {};
    const std::optional<RmsWeights> rms = ops_.AsRms(*norm);
    if (rms && norm->weight.shape.cols == head_dim) return *rms;
    ops_.Norm(*norm, x, x);
    return {};
  };
  stream.TransformAndStore({head_norm(spec.query_norm, queries),
                            head_norm(spec.key_norm, keys.out),
                            {head_dim, 0, spec.rope.adjacent_pairs},
                            positions_.Turns(spec.rope, rows)},
                           queries, keys.out, values.out, sequences,
                           Pages(spec.kv_heads, head_dim));
  const Tensor<float> attended = Attend(spec, sequences, rows);
  if (spec.gated) {
    take_half(1);
    stream.Gate(GateKind::kSigmoid, queries, attended);
  }
  ops_.AddToResidual(spec.output, attended);
}

void Mixers::Mix(const LatentAttentionSpec& spec, const StepBatch& batch) {
  const Activations& buffers = ops_.buffers;
  Stream& stream = ops_.stream;
  const int rows = batch.rows();
  const SequenceBatch sequences = batch.by_group[place().group];
  const int latent_dim = spec.latent.outputs();
  const int rotated = spec.rope_key.outputs();
  const int plain = spec.key_heads[0].shape.cols;
  const Projection latent = ops_.Project(spec.latent, rows, buffers.values);
  const Projection rope_key = ops_.Project(spec.rope_key, rows, buffers.narrow);
  const Projection first =
      spec.query_down ? ops_.Project(*spec.query_down, rows, buffers.attended)
                      : ops_.Project(spec.query, rows, buffers.wide);
  ops_.ProjectResidual("attention", spec.norm,
                       std::array{first, latent, rope_key});
  Tensor<float> raw = first.out;
  if (spec.query_down) {
    ops_.Norm(*spec.query_norm, raw, raw);
    raw = ops_.Apply(spec.query, raw, buffers.wide);
  }

  // A key, and each head of a query, is a latent vector and a rotated part.
  const Tensor<float> keys = buffers.keys.As(rows, spec.key_dim());
  const Tensor<float> queries =
      buffers.queries.As(rows, spec.heads() * keys.cols);
  ops_.Norm(spec.latent_norm, latent.out, latent.out);
  stream.CopyColumns(latent.out, 0, keys, 0, latent_dim);
  stream.CopyColumns(rope_key.out, 0, keys, latent_dim, rotated);
  stream.MatMulHeads(raw, Matrices(spec.key_heads), queries);
  stream.CopyColumns(raw.WithCols(plain + rotated), plain,
                     queries.WithCols(keys.cols), latent_dim, rotated);
  if (const Tensor<const float> turns = positions_.Turns(spec.rope, rows);
      turns.cols > 0) {
    stream.Rope({keys.cols, latent_dim, spec.rope.adjacent_pairs}, turns,
                queries, keys);
  }

  const KvPages kv = Pages(1, keys.cols, latent_dim);
  const Tensor<float> attended =
      buffers.attended.As(rows, spec.heads() * latent_dim);
  const Tensor<float> values =
      buffers.wide.As(rows, spec.output.weights.shape.cols);
  stream.StoreKv(keys, keys, sequences, kv);
  stream.Attend({spec.score_scale}, queries, sequences, kv, attended);
  stream.MatMulHeads(attended, Matrices(spec.value_heads), values);
  ops_.AddToResidual(spec.output, values);
}

void Mixers::Mix(const DeltaNetSpec& spec, const StepBatch& batch) {
  const Activations& buffers = ops_.buffers;
  Stream& stream = ops_.stream;
  const int rows = batch.rows();
  const Projection raw = ops_.Project(spec.mixed, rows, buffers.wide);
  const Projection gates = ops_.Project(spec.gate, rows, buffers.values);
  const Projection strengths = ops_.Project(spec.strength, rows, buffers.keys);
  const Projection steps = ops_.Project(spec.time_step, rows, buffers.narrow);
  const Tensor<float> mixed = buffers.queries.As(rows, raw.out.cols);
  const Tensor<float> out = buffers.attended.As(rows, gates.out.cols);

  ops_.ProjectResidual("attention", spec.norm,
                       std::array{raw, gates, strengths, steps});
  for (const StepBatch::Round& round : batch.rounds) {
    stream.Convolve(raw.out,
                    {ops_.weights.table(spec.convolution), mixed.cols,
                     spec.convolution.shape.cols},
                    round.runs, States({&place().convolution, 1}, round),
                    mixed);
    stream.DeltaRule(
        {spec.key_heads, spec.value_heads, spec.key_dim, spec.value_dim,
         spec.tiled_heads, ops_.weights.table(spec.decay_rates)},
        mixed, steps.out, strengths.out, round.runs,
        States(place().heads, round), out);
  }
  ops_.Norm(spec.output_norm, out, out);
  stream.Gate(GateKind::kSilu, gates.out, out);
  ops_.AddToResidual(spec.output, out);
}

Tensor<float> Mixers::Attend(const AttentionSpec& spec,
                             const SequenceBatch& batch, int rows) {
  AttentionParams params = {spec.score_scale, spec.window,
                            ops_.weights.table(spec.sinks)};
  if (spec.position_bias) {
    params.position_bias = ops_.weights.table(spec.position_bias->table);
    params.buckets = spec.position_bias->buckets;
  }
  const int width = spec.heads * spec.head_dim;
  const Tensor<float> out = ops_.buffers.attended.As(rows, width);
  ops_.stream.Attend(params, ops_.buffers.queries.As(rows, width), batch,
                     Pages(spec.kv_heads, spec.head_dim), out);
  return out;
}

KvPages Mixers::Pages(int kv_heads, int head_dim, int latent_dim) const {
  return {pool_ + place().offset,
          layout_.page_bytes,
          kv_heads,
          head_dim,
          latent_dim,
          layout_.groups[place().group].type};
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
