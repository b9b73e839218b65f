#ifndef AMOEBA_WORKER_ACTIVATIONS_H_
#define AMOEBA_WORKER_ACTIVATIONS_H_

#include <cstdint>

#include "base/tensor.h"
#include "kernels/op_types.h"
#include "model/spec/model_spec.h"
#include "worker/arena.h"

namespace amoeba {

// The device buffers of a step of up to `rows` rows, over all ranks. Each is as
// wide as the widest layer needs; a layer takes `As(rows, cols)` of it.
struct Activations {
  // The head runs on this many rows at a time.
  static constexpr int kLogitRows = 16;

  Activations(const ModelSpec& spec, int rows, Arena& arena);

  OpLimits limits;

  Tensor<float> residual;  // [rows, hidden]
  // [rows, hidden]: a sublayer's input, and in an FFN then the rows that other
  // ranks sent. Attention reuses it for its output.
  Tensor<float> normed;

  Tensor<float> turns;  // [rows, rotated values]; see positions.h.

  // The shapes are plain attention's. Other sublayers put these to like uses.
  Tensor<float> queries;   // [rows, heads * head_dim]
  Tensor<float> keys;      // [rows, kv_heads * head_dim]
  Tensor<float> values;    // [rows, kv_heads * head_dim]
  Tensor<float> attended;  // [rows, heads * head_dim]
  Tensor<float> wide;      // Queries before they are cut up.
  Tensor<float> narrow;    // A few values for each row.

  // These have no columns in a model that has no use for them.
  Tensor<float> ones;    // [1, width], for norms without weights.
  Tensor<float> result;  // [rows, hidden], of a sublayer that has a `JoinSpec`.
  Tensor<float> streams;         // [rows, streams * hidden]
  Tensor<float> normed_streams;  // The same.
  Tensor<float> stream_logits;
  Tensor<float> states;  // [rows, hidden]; see `ModelSpec::keeps_states`.
  Tensor<float> index_queries;
  Tensor<float> index_keys;
  Tensor<float> index_weights;
  Tensor<int32_t> chosen;  // By an indexer, until the next.
  // [rows, at most hidden], if they are not `normed` and the residual.
  Tensor<float> expert_inputs;
  Tensor<float> expert_sums;

  // These have none outside a tensor group.
  Tensor<float> all_heads;  // [rows, heads * head_dim], of all its ranks.
  Tensor<float> all_keys;   // The same for the KV heads.
  Tensor<float> inner;      // [rows * chosen, an expert's width]
  Tensor<float> exchanged;  // See `Peers::Room`.

  Tensor<float> router_logits;   // [rows, experts]
  Tensor<int32_t> expert_ids;    // [rows, chosen], of all ranks in rank order.
  Tensor<float> expert_weights;  // [rows, chosen]
  Tensor<float> parts;           // [rows * chosen, hidden]; see dispatch.h.

  Tensor<float> logits;          // [at most kLogitRows, vocab_size]
  Tensor<SampleResult> samples;  // One for each row of `logits`.
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_ACTIVATIONS_H_
