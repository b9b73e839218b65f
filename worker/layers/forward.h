#ifndef AMOEBA_WORKER_LAYERS_FORWARD_H_
#define AMOEBA_WORKER_LAYERS_FORWARD_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "cache/tiers/expert_cache.h"
#include "model/protocol/step_plan.h"
#include "worker/layers/ffn.h"
#include "worker/layers/head.h"
#include "worker/layers/layer_ops.h"
#include "worker/layers/mixers.h"
#include "worker/layers/positions.h"
#include "worker/layers/residual.h"
#include "worker/step_batch.h"
#include "worker/step_context.h"

namespace amoeba {

// The one forward pass: any encoder over the step's source texts, then the
// decoder, then the head. A stage of a pipeline runs its own layers of that. It
// owns no device memory. Not thread-safe.
class Forward {
 public:
  // What the arguments refer to outlives it.
  Forward(LayerOps ops, std::byte* kv_pool, ExpertCache& cache);
  Forward(const Forward&) = delete;
  Forward& operator=(const Forward&) = delete;

  // Takes a checked plan. After an error, work may still be queued.
  absl::StatusOr<std::vector<SampledToken>> Run(const StepPlan& plan,
                                                const StepContext& context);

  void set_observer(Observer observer) { ops_.observer = std::move(observer); }
  Ffn& ffn() { return ffn_; }

 private:
  absl::Status Encode(const StepPlan& plan, const StepContext& context);
  void KeepStates();
  // Fills the residual for the layers from `first` on: with embeddings, or with
  // what the stage before has made of them.
  void StartRows(int first, const StepContext& context);
  // Turns the embeddings in the residual into the input of an MTP layer.
  void JoinStates(const PredictorSpec& predictor, Tensor<const float> states);
  // Runs `batch_` through those of the layers from `first` to `end` that it
  // has.
  absl::Status RunLayers(int first, int end, std::span<const int32_t> rank_rows,
                         const StepContext& context);

  LayerOps ops_;
  Peers peers_;
  Residual residual_;
  Positions positions_;
  Mixers mixers_;
  Ffn ffn_;
  Head head_;
  StepBatch batch_;
  bool keeps_rows_ = false;  // All of them, through the last layer.
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_FORWARD_H_
