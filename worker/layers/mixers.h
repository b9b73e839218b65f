#ifndef AMOEBA_WORKER_LAYERS_MIXERS_H_
#define AMOEBA_WORKER_LAYERS_MIXERS_H_

#include <cstddef>
#include <span>
#include <vector>

#include "model/spec/page_layout.h"
#include "worker/layers/layer_ops.h"
#include "worker/layers/positions.h"
#include "worker/step_batch.h"

namespace amoeba {

// The sublayers in which a token meets the others of its sequence, through the
// KV pool. Each call queues work for `ops.layer`. Not thread-safe.
class Mixers {
 public:
  // `pool` is pages as `PageLayout` has them. The arguments outlive it.
  Mixers(const LayerOps& ops, Positions& positions, std::byte* pool);

  // Adds the layer's mixer, and any cross-attention, to the residual.
  void Run(const StepBatch& batch);

  // Stores what the layer's cross-attention needs of the encoder's output.
  void StoreSource(const StepBatch& source, Tensor<const float> encoded);

  int groups() const { return static_cast<int>(layout_.groups.size()); }

 private:
  void Mix(const AttentionSpec& spec, const StepBatch& batch);
  void Mix(const LatentAttentionSpec& spec, const StepBatch& batch);
  void Mix(const DeltaNetSpec& spec, const StepBatch& batch);

  // Attends with the queries in their buffer.
  Tensor<float> Attend(const AttentionSpec& spec, const SequenceBatch& batch,
                       int rows);
  const PageLayout::Layer& place() const { return layout_.layers[ops_.layer]; }
  KvPages Pages(int kv_heads, int head_dim, int latent_dim = 0) const;
  // These two are valid until their next call.
  std::span<const Matrix> Matrices(std::span<const WeightRef> heads);
  std::span<const StateUpdate> States(std::span<const PageLayout::Piece> pieces,
                                      const StepBatch::Round& round);

  const LayerOps& ops_;
  Positions& positions_;
  const PageLayout layout_;
  std::byte* const pool_;
  std::vector<Matrix> matrices_;
  std::vector<StateUpdate> states_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_MIXERS_H_
