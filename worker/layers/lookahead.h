#ifndef AMOEBA_WORKER_LAYERS_LOOKAHEAD_H_
#define AMOEBA_WORKER_LAYERS_LOOKAHEAD_H_

#include <cstdint>
#include <vector>

#include "cache/tiers/expert_cache.h"
#include "worker/layers/layer_ops.h"

namespace amoeba {

// Guesses the next layer's experts by applying its router a layer early, which
// works since one layer changes the residual little. Not thread-safe.
class Lookahead {
 public:
  // The arguments outlive it.
  Lookahead(const LayerOps& ops, ExpertCache& cache)
      : ops_(ops), cache_(cache) {}

  // Queues the guess for the first `rows` rows, if the cache has a use for it.
  // Spoils the buffers of the router and `Activations::attended`.
  void Queue(int rows);
  // Hands it to the cache, once the stream has been synchronised.
  void Deliver();

 private:
  const LayerOps& ops_;
  ExpertCache& cache_;
  std::vector<int32_t> choices_;  // [rows][chosen]; empty if none is queued.
  std::vector<int32_t> votes_;    // By expert.
  std::vector<ExpertVotes> likely_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_LOOKAHEAD_H_
