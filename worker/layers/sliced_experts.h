#ifndef AMOEBA_WORKER_LAYERS_SLICED_EXPERTS_H_
#define AMOEBA_WORKER_LAYERS_SLICED_EXPERTS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "cache/tiers/expert_cache.h"
#include "worker/layers/dispatch.h"
#include "worker/layers/layer_ops.h"
#include "worker/step_context.h"

namespace amoeba {

// Runs experts in a tensor group, where each rank has some rows of every
// matrix. It computes its part of the activations, gathers those, and then
// computes its columns of the results. Whole experts on each rank would need no
// such gather, but one token's experts seldom fall evenly on the ranks, and all
// wait for the busiest. Not thread-safe.
class SlicedExperts {
 public:
  // The arguments outlive it.
  SlicedExperts(const LayerOps& ops, ExpertCache& cache)
      : ops_(ops), cache_(cache) {}

  // The first of `demands` that can stay pinned together.
  static std::span<const ExpertDemand> Batch(
      std::span<const ExpertDemand> demands, const StepContext& context);

  // Fills this rank's columns of `parts`. The cache has been asked for the
  // first `Batch`. `block` is as for `Peers::Add`.
  absl::Status Run(std::span<const ExpertDemand> demands,
                   const Dispatch& dispatch, Tensor<const float> inputs,
                   int block, Tensor<float> parts, const StepContext& context);

  // As `Stream::Combine`, of such parts.
  void Combine(Tensor<const float> parts, std::span<const int32_t> rows,
               const WeightedSum& sum);

  // As `Stream::RunExperts`, for an expert that takes every row in order.
  void RunShared(const Activation& activation, Tensor<const float> x,
                 const ExpertGroup& group, Tensor<float> out);

 private:
  absl::Status RunBatch(std::span<const ExpertDemand> batch,
                        const Dispatch& dispatch, Tensor<const float> inputs,
                        int block, Tensor<float> parts,
                        const StepContext& context);

  const LayerOps& ops_;
  ExpertCache& cache_;

  // Kept only for their capacity.
  std::vector<int32_t> inner_rows_;  // 0, 1, 2 and so on.
  std::vector<int> first_rows_;      // Of those, by expert.
  std::vector<ExpertGroup> ups_;
  std::vector<ExpertGroup> downs_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_SLICED_EXPERTS_H_
