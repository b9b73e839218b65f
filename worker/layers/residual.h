#ifndef AMOEBA_WORKER_LAYERS_RESIDUAL_H_
#define AMOEBA_WORKER_LAYERS_RESIDUAL_H_

#include <cstdint>
#include <span>
#include <vector>

#include "worker/layers/layer_ops.h"

namespace amoeba {

// Carries a batch's rows from one sublayer to the next. A sublayer reads
// `Activations::residual` and adds to `LayerOps::sums`. Not thread-safe.
class Residual {
 public:
  // `ops` outlives it.
  explicit Residual(LayerOps& ops) : ops_(ops) {}

  // The residual has the embeddings of `tokens`, which last through the step.
  void Start(std::span<const int32_t> tokens);
  // These go before and after each sublayer.
  void Open(const JoinSpec& join);
  void Close(const JoinSpec& join);
  // Drops all other rows.
  void Keep(std::span<const int32_t> rows);
  // Leaves the input of the final norm in the residual.
  void Finish();

  int rows() const { return static_cast<int>(ops_.tokens.size()); }

 private:
  StreamMix Mix(const StreamMixSpec& spec) const;
  void ReadStreams(const StreamMixSpec& spec);

  LayerOps& ops_;
  std::vector<int32_t> kept_tokens_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_RESIDUAL_H_
