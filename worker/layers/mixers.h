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
  // Each kind has a file in mixers/.
  void Mix(const AttentionSpec& spec, const StepBatch& batch);
  void Mix(const LatentAttentionSpec& spec, const StepBatch& batch);
  void Mix(const CompressedAttentionSpec& spec, const StepBatch& batch);
  void Mix(const DeltaNetSpec& spec, const StepBatch& batch);
  void Mix(const KimiDeltaSpec& spec, const StepBatch& batch);
  void Mix(const MambaSpec& spec, const StepBatch& batch);

  // These attend with the queries in their buffer.
  Tensor<float> Attend(const AttentionSpec& spec, const SequenceBatch& batch,
                       int rows);
  Tensor<float> AttendToBlocks(const AttentionSpec& spec,
                               const StepBatch& batch);
  // Fills `Activations::chosen`. `query_input` is what the queries come from.
  void Choose(const LatentAttentionSpec& spec, Tensor<const float> query_input,
              const StepBatch& batch);
  // Stores the keys that the rows complete, in table `table`.
  EntryPages Compress(const CompressorSpec& spec, const RopeSpec& rope,
                      int table, const StepBatch& batch);
  // With the state in the layer's piece `piece`.
  void Convolve(const WeightRef& weights, const float* bias, int piece,
                Tensor<const float> x, const StepBatch& batch,
                Tensor<float> out);
  // With the states in the layer's last pieces.
  void Recur(const DeltaRuleParams& params, Tensor<const float> mixed,
             Tensor<const float> time_steps, Tensor<const float> strengths,
             const StepBatch& batch, Tensor<float> out);

  // A layer's tables and pieces are numbered as in page_layout.cc.
  const PageLayout::Layer& place() const { return layout_.layers[ops_.layer]; }
  SequenceBatch Sequences(const StepBatch& batch, int table = 0) const {
    return batch.by_group[place().tables[table].group];
  }
  KvPages Pages(int kv_heads, int head_dim, int latent_dim = 0) const;
  EntryPages Entries(int table, int width, int rate = 1) const {
    return {pool_ + place().tables[table].offset, layout_.page_bytes, width,
            rate};
  }
  // Stores `x` in table `table`.
  EntryPages Store(Tensor<const float> x, int table, const StepBatch& batch,
                   int rate = 1);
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
