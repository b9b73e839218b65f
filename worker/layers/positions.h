#ifndef AMOEBA_WORKER_LAYERS_POSITIONS_H_
#define AMOEBA_WORKER_LAYERS_POSITIONS_H_

#include <vector>

#include "worker/layers/layer_ops.h"

namespace amoeba {

// Tells the rows of a batch where they are. The sines and cosines are made on
// the host, once for all the layers that share a rope. Not thread-safe.
class Positions {
 public:
  // `ops` outlives it.
  explicit Positions(const LayerOps& ops) : ops_(ops) {}

  // `batch` must last until the next call.
  void Start(const SequenceBatch& batch);

  // Adds the model's sinusoids, if it has any, to the embeddings `x`.
  void AddSinusoids(Tensor<float> x);

  // The `turns` of `Stream::Rope` for the batch's `rows` rows, which last until
  // another rope is asked for. A rope that rotates nothing has no columns.
  Tensor<const float> Turns(const RopeSpec& rope, int rows);

 private:
  // Fills each row of `to` by `fill(position, row)`.
  template <typename Fill>
  void Upload(Tensor<float> to, const Fill& fill);

  const LayerOps& ops_;
  SequenceBatch batch_;
  const RopeSpec* uploaded_ = nullptr;  // The rope in `Activations::turns`.
  std::vector<float> host_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_POSITIONS_H_
