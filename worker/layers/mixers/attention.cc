// Attention with keys and values for each KV head.

#include <array>
#include <utility>

#include "worker/layers/calibration.h"
#include "worker/layers/mixers.h"

namespace amoeba {

void Mixers::Mix(const AttentionSpec& spec, const StepBatch& batch) {
  const Activations& buffers = ops_.buffers;
  Stream& stream = ops_.stream;
  const int rows = batch.rows();
  const SequenceBatch sequences = Sequences(batch);
  const int head_dim = spec.head_dim;
  const Tensor<float> queries = buffers.queries.As(rows, spec.heads * head_dim);
  const Tensor<float> keys = buffers.keys.As(rows, spec.kv_heads * head_dim);
  const Tensor<float> values = buffers.values.As(rows, keys.cols);
  // A tensor rank gathers all heads for a norm that spans them.
  const bool all_queries = !spec.gated && spec.query.outputs() > queries.cols;
  const Projection raw = ops_.Project(spec.query, rows,
                                      all_queries  ? buffers.all_heads
                                      : spec.gated ? buffers.wide
                                                   : queries);
  const Projection raw_keys = ops_.Project(
      spec.key, rows, spec.key.outputs() > keys.cols ? buffers.all_keys : keys);
  // Short heads of values are filled up with zeros.
  const int value_dim = spec.value_dim();
  const bool pads = value_dim < head_dim;
  // Takes the queries, or their gates, from each head of a gated projection.
  const auto take_half = [&](int half) {
    stream.CopyColumns(raw.out.WithCols(2 * head_dim), half * head_dim,
                       queries.WithCols(head_dim), 0, head_dim);
  };

  const auto finish = [&](Tensor<float> results, float scale) {
    if (ops_.importance != nullptr) {
      const ImportanceFile::Attention sums =
          ops_.importance->attention(ops_.layer);
      AddImportance(stream, buffers.normed.Rows(0, rows), sums.inputs);
      AddImportance(stream, results, sums.results);
    }
    ops_.AddToResidual(spec.output, results, scale);
  };

  if (spec.values_are_keys()) {
    ops_.ProjectResidual("attention", spec.norm, std::array{raw, raw_keys});
    stream.CopyColumns(raw_keys.out, 0, values, 0, values.cols);
  } else {
    const Projection own =
        ops_.Project(spec.value, rows, pads ? buffers.wide : values);
    ops_.ProjectResidual("attention", spec.norm,
                         std::array{raw, raw_keys, own});
    if (pads) {
      stream.Fill(0, values);
      stream.CopyColumns(own.out.WithCols(value_dim), 0,
                         values.WithCols(head_dim), 0, value_dim);
    }
  }
  if (spec.indexer) return finish(AttendToBlocks(spec, batch), 1);
  if (spec.value_norm) ops_.Norm(*spec.value_norm, values, values);
  if (spec.gated) take_half(0);
  // Leaves a norm to the fused op if that can do it.
  const auto head_norm = [&](const std::optional<NormSpec>& norm,
                             Tensor<float> x, int first_head,
                             Tensor<float> own) -> RmsWeights {
    if (!norm) return {};
    const std::optional<RmsWeights> rms = ops_.AsRms(*norm);
    if (rms && norm->weight.shape.cols == head_dim) return *rms;
    ops_.Norm(*norm, x, x);
    if (x.cols > own.cols)
      stream.CopyColumns(x, first_head * head_dim, own, 0, own.cols);
    return {};
  };
  stream.TransformAndStore(
      {head_norm(spec.query_norm, all_queries ? raw.out : queries,
                 spec.first_head, queries),
       head_norm(spec.key_norm, raw_keys.out, spec.first_kv_head, keys),
       {head_dim, 0, spec.rope.adjacent_pairs},
       positions_.Turns(spec.rope, rows)},
      queries, keys, values, sequences, Pages(spec.kv_heads, head_dim));
  positions_.Sharpen(spec.temperature, queries);
  Tensor<float> attended = Attend(spec, sequences, rows);
  if (spec.gated) {
    take_half(1);
    stream.Gate(GateKind::kSigmoid, queries, attended);
  }
  if (spec.head_gate) {
    const Tensor<float> gates = ops_.Apply(
        *spec.head_gate, buffers.normed.Rows(0, rows), buffers.narrow);
    stream.Gate(GateKind::kSigmoid, gates.WithCols(1),
                attended.WithCols(head_dim));
  }
  if (pads) {
    const Tensor<float> padded =
        std::exchange(attended, buffers.wide.As(rows, spec.heads * value_dim));
    stream.CopyColumns(padded.WithCols(head_dim), 0,
                       attended.WithCols(value_dim), 0, value_dim);
  }
  finish(attended, spec.output_scale);
}

Tensor<float> Mixers::Attend(const AttentionSpec& spec,
                             const SequenceBatch& batch, int rows) {
  AttentionParams params = {spec.score_scale, spec.window,
                            ops_.weights.table(spec.sinks)};
  params.chunked = spec.chunked;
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

Tensor<float> Mixers::AttendToBlocks(const AttentionSpec& spec,
                                     const StepBatch& batch) {
  const Activations& buffers = ops_.buffers;
  const BlockIndexerSpec& index = *spec.indexer;
  const int rows = batch.rows();
  const Tensor<const float> turns = positions_.Turns(spec.rope, rows);
  const auto prepare = [&](const NormSpec& query_norm, Tensor<float> queries,
                           const NormSpec& key_norm, Tensor<float> keys) {
    ops_.Norm(query_norm, queries, queries);
    ops_.Norm(key_norm, keys, keys);
    if (turns.cols > 0)
      ops_.stream.Rope(
          {key_norm.weight.shape.cols, 0, spec.rope.adjacent_pairs}, turns,
          queries, keys);
  };

  const Projection index_queries =
      ops_.Project(index.query, rows, buffers.index_queries);
  const Projection index_keys =
      ops_.Project(index.key, rows, buffers.index_keys);
  const Tensor<int32_t> chosen =
      buffers.chosen.As(rows, index.heads() * index.chosen);
  ops_.MatMul(buffers.normed.Rows(0, rows),
              std::array{index_queries, index_keys});
  prepare(index.query_norm, index_queries.out, index.key_norm, index_keys.out);
  ops_.stream.ChooseEntries({index.block, index.local_blocks},
                            index_queries.out, Sequences(batch, 1),
                            Store(index_keys.out, 1, batch), chosen);

  const Tensor<float> queries =
      buffers.queries.As(rows, spec.heads * spec.head_dim);
  const Tensor<float> keys = buffers.keys.As(rows, spec.key.outputs());
  const Tensor<float> out = buffers.attended.As(rows, queries.cols);
  prepare(*spec.query_norm, queries, *spec.key_norm, keys);
  EntryPages values = Entries(0, keys.cols);
  values.data += EntryPageBytes(keys.cols);
  ops_.stream.StoreEntries(buffers.values.As(rows, keys.cols), Sequences(batch),
                           values);
  const EntrySource source = {.keys = Store(keys, 0, batch),
                              .values = values,
                              .chosen = chosen,
                              .choices = index.heads(),
                              .block = index.block};
  ops_.stream.AttendEntries({spec.score_scale,
                             nullptr,
                             spec.kv_heads,
                             spec.head_dim,
                             spec.head_dim,
                             {source}},
                            queries, Sequences(batch), {}, out);
  return out;
}

}  // namespace amoeba
