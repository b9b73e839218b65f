#include "worker/layers/attention.h"

#include <array>

namespace amoeba {

void QueueAttention(const ModelSpec& model, int layer,
                    const AttentionWeights& weights, const SequenceBatch& batch,
                    const KvPages& kv, const Activations& buffers,
                    Stream& stream) {
  const AttentionSpec& spec = model.layers[layer].attention;
  const int rows = batch.back().first_row + batch.back().rows;
  const int query_width = spec.heads * spec.head_dim;
  const int kv_width = spec.kv_heads * spec.head_dim;
  const Tensor<float> residual = buffers.residual.Rows(0, rows);
  const Tensor<float> normed = buffers.normed.Rows(0, rows);
  const Tensor<float> queries = buffers.queries.As(rows, query_width);
  const Tensor<float> keys = buffers.keys.As(rows, kv_width);
  const Tensor<float> values = buffers.values.As(rows, kv_width);
  const Tensor<float> attended = buffers.attended.As(rows, query_width);

  stream.RmsNorm(residual, weights.norm, model.norm_epsilon, normed);
  stream.MatMul(normed, std::array{Projection{weights.query, queries},
                                   Projection{weights.key, keys},
                                   Projection{weights.value, values}});
  const auto norm_heads = [&](Tensor<float> x, const float* weight) {
    if (weight == nullptr) return;
    const Tensor<float> heads = x.WithCols(spec.head_dim);
    stream.RmsNorm(heads, weight, model.norm_epsilon, heads);
  };
  norm_heads(queries, weights.query_norm);
  norm_heads(keys, weights.key_norm);
  stream.Rope({spec.head_dim, spec.rope.frequencies, spec.rope.adjacent_pairs,
               spec.rope.amplitude},
              batch, queries, keys);
  stream.StoreKv(keys, values, batch, kv);
  stream.Attend({spec.score_scale, spec.window}, queries, batch, kv, attended);
  stream.MatMul(attended, std::array{Projection{weights.output, normed}});
  stream.AddScaled(normed, model.residual_scale, residual);
}

}  // namespace amoeba
