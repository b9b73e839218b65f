// Multi-head latent attention, over all keys or over chosen ones.

#include <array>

#include "worker/layers/mixers.h"

namespace amoeba {

void Mixers::Mix(const LatentAttentionSpec& spec, const StepBatch& batch) {
  const Activations& buffers = ops_.buffers;
  Stream& stream = ops_.stream;
  const int rows = batch.rows();
  const SequenceBatch sequences = Sequences(batch);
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
    if (spec.indexer) Choose(spec, raw, batch);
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

  positions_.Sharpen(spec.temperature, queries);

  const Tensor<float> attended =
      buffers.attended.As(rows, spec.heads() * latent_dim);
  const Tensor<float> values =
      buffers.wide.As(rows, spec.heads() * spec.value_heads[0].shape.rows);
  if (spec.chosen_keys > 0) {
    const EntryPages entries = Store(keys, 0, batch);
    const EntrySource source = {
        .keys = entries,
        .values = entries,
        .chosen = buffers.chosen.As(rows, spec.chosen_keys)};
    stream.AttendEntries(
        {spec.score_scale, nullptr, 1, keys.cols, latent_dim, {source}},
        queries, sequences, {}, attended);
  } else {
    const KvPages kv = Pages(1, keys.cols, latent_dim);
    stream.StoreKv(keys, keys, sequences, kv);
    stream.Attend({spec.score_scale}, queries, sequences, kv, attended);
  }
  stream.MatMulHeads(attended, Matrices(spec.value_heads), values);
  ops_.AddToResidual(spec.output, values);
}

void Mixers::Choose(const LatentAttentionSpec& spec,
                    Tensor<const float> query_input, const StepBatch& batch) {
  const Activations& buffers = ops_.buffers;
  const IndexerSpec& index = *spec.indexer;
  const int rows = batch.rows();
  const Projection keys = ops_.Project(index.key, rows, buffers.index_keys);
  const Projection weights =
      ops_.Project(index.weights, rows, buffers.index_weights);
  ops_.MatMul(buffers.normed.Rows(0, rows), std::array{keys, weights});
  const Tensor<float> queries =
      ops_.Apply(index.query, query_input, buffers.index_queries);
  ops_.Norm(index.key_norm, keys.out, keys.out);
  ops_.stream.Rope({keys.out.cols, 0, index.adjacent_pairs},
                   positions_.Turns(spec.rope, rows), queries, keys.out);
  ops_.stream.ChooseEntries({.weights = weights.out}, queries,
                            Sequences(batch, 1), Store(keys.out, 1, batch),
                            buffers.chosen.As(rows, spec.chosen_keys));
}

}  // namespace amoeba
