#ifndef AMOEBA_WORKER_LAYERS_ATTENTION_H_
#define AMOEBA_WORKER_LAYERS_ATTENTION_H_

#include "kernels/backend.h"
#include "model/model_spec.h"
#include "worker/activations.h"
#include "worker/dense_weights.h"

namespace amoeba {

// Queues the attention of `layer` for a batch that is not empty: stores its
// keys and values in `kv`, and adds the result to `buffers.residual`.
void QueueAttention(const ModelSpec& model, int layer,
                    const AttentionWeights& weights, const SequenceBatch& batch,
                    const KvPages& kv, const Activations& buffers,
                    Stream& stream);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_ATTENTION_H_
