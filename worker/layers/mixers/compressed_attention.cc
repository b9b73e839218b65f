// DeepSeek-V4's attention.

#include <array>
#include <cmath>

#include "worker/layers/mixers.h"

namespace amoeba {

namespace {

// Turns the end of each head.
void Turn(Stream& stream, Tensor<const float> turns, int head_dim,
          Tensor<float> x) {
  stream.Rope({head_dim, head_dim - turns.cols, /*adjacent_pairs=*/true}, turns,
              x, x.As(x.rows, 0));
}

}  // namespace

void Mixers::Mix(const CompressedAttentionSpec& spec, const StepBatch& batch) {
  const Activations& buffers = ops_.buffers;
  Stream& stream = ops_.stream;
  const int rows = batch.rows();
  const int head_dim = spec.head_dim();
  const Projection query_input =
      ops_.Project(spec.query_down, rows, buffers.wide);
  const Projection keys = ops_.Project(spec.key, rows, buffers.keys);
  ops_.ProjectResidual("attention", spec.norm, std::array{query_input, keys});
  ops_.Norm(spec.query_norm, query_input.out, query_input.out);
  const Tensor<float> queries =
      ops_.Apply(spec.query, query_input.out, buffers.queries);
  ops_.Norm(spec.head_norm, queries, queries);
  ops_.Norm(spec.key_norm, keys.out, keys.out);
  const Tensor<const float> turns = positions_.Turns(spec.rope, rows);
  Turn(stream, turns, head_dim, queries);
  Turn(stream, turns, head_dim, keys.out);

  const EntryPages window = Store(keys.out, 0, batch);
  EntryAttention params = {static_cast<float>(1 / std::sqrt(head_dim)),
                           ops_.weights.table(spec.sinks),
                           1,
                           head_dim,
                           head_dim,
                           {{window, window, spec.window}}};
  EntrySource& earlier = params.sources[1];
  if (const auto& index = spec.indexer) {
    const Tensor<float> index_queries =
        ops_.Apply(index->query, query_input.out, buffers.index_queries);
    const Tensor<float> weights = ops_.Apply(
        index->weights, buffers.normed.Rows(0, rows), buffers.index_weights);
    const Tensor<int32_t> chosen = buffers.chosen.As(rows, index->chosen);
    Turn(stream, turns, index->keys.width(), index_queries);
    stream.ChooseEntries({.weights = weights}, index_queries,
                         Sequences(batch, 2),
                         Compress(index->keys, spec.rope, 2, batch), chosen);
    earlier.chosen = chosen;
  }
  if (spec.compressor)
    earlier.keys = earlier.values =
        Compress(*spec.compressor, spec.rope, 1, batch);

  const Tensor<float> attended = buffers.attended.As(rows, queries.cols);
  const Tensor<float> grouped =
      buffers.wide.As(rows, static_cast<int>(spec.output_groups.size()) *
                                spec.output_groups[0].shape.rows);
  stream.AttendEntries(params, queries, Sequences(batch),
                       spec.compressor ? Sequences(batch, 1) : SequenceBatch(),
                       attended);
  Turn(stream, positions_.Turns(spec.rope, rows, {.backwards = true}), head_dim,
       attended);
  stream.MatMulHeads(attended, Matrices(spec.output_groups), grouped);
  ops_.AddToResidual(spec.output, grouped);
}

EntryPages Mixers::Compress(const CompressorSpec& spec, const RopeSpec& rope,
                            int table, const StepBatch& batch) {
  const Activations& buffers = ops_.buffers;
  const int rows = batch.rows();
  const Projection values = ops_.Project(spec.values, rows, buffers.values);
  const Projection gates = ops_.Project(spec.gates, rows, buffers.keys);
  const Tensor<float> pooled = buffers.index_keys.As(rows, spec.width());
  ops_.MatMul(buffers.normed.Rows(0, rows), std::array{values, gates});
  for (const StepBatch::Round& round : batch.rounds) {
    ops_.stream.Pool(
        {values.out,
         gates.out,
         {ops_.weights.table(spec.biases), spec.rate(), values.out.cols},
         pooled},
        round.runs, States({&place().pieces[table - 1], 1}, round));
  }
  ops_.Norm(spec.norm, pooled, pooled);
  Turn(ops_.stream, positions_.Turns(rope, rows, {.shift = 1 - spec.rate()}),
       spec.width(), pooled);
  return Store(pooled, table, batch, spec.rate());
}

}  // namespace amoeba
