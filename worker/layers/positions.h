#ifndef AMOEBA_WORKER_LAYERS_POSITIONS_H_
#define AMOEBA_WORKER_LAYERS_POSITIONS_H_

#include <span>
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

  // Another angle than that of a row's own position.
  struct Turning {
    int shift = 0;  // Added to the position.
    bool backwards = false;

    bool operator==(const Turning&) const = default;
  };
  // The `turns` of `Stream::Rope` for the batch's `rows` rows, which last until
  // others are asked for. A rope that rotates nothing has no columns.
  Tensor<const float> Turns(const RopeSpec& rope, int rows, Turning turning);
  Tensor<const float> Turns(const RopeSpec& rope, int rows) {
    return Turns(rope, rows, Turning());
  }

  // Applies any temperature to `queries`. It spoils `Activations::narrow`.
  void Sharpen(const QueryTemperature& temperature, Tensor<float> queries);

 private:
  struct Angles {
    const RopeSpec* rope;
    Turning turning;
    std::vector<float> turns;
  };

  // Makes each row by `fill(position, row)`.
  template <typename Fill>
  std::vector<float> Compute(Tensor<const float> shape, const Fill& fill) const;
  void Upload(std::span<const float> values, Tensor<float> to) const;

  const LayerOps& ops_;
  SequenceBatch batch_;
  std::vector<Angles> computed_;  // For this batch.
  int uploaded_ = -1;             // Those in `Activations::turns`.
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_POSITIONS_H_
