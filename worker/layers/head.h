#ifndef AMOEBA_WORKER_LAYERS_HEAD_H_
#define AMOEBA_WORKER_LAYERS_HEAD_H_

#include <vector>

#include "absl/status/statusor.h"
#include "model/protocol/step_plan.h"
#include "worker/layers/layer_ops.h"
#include "worker/sampler.h"
#include "worker/step_context.h"

namespace amoeba {

// Turns the last layer's rows into tokens, a few rows at a time. Logits stay on
// the device unless a request wants their digest. Not thread-safe.
class Head {
 public:
  // `ops` outlives it.
  explicit Head(const LayerOps& ops);

  // The plan's `rows` rows that need logits are at the top of the residual.
  // Of a tensor group, only the first rank returns any samples.
  absl::StatusOr<std::vector<SampledToken>> Run(const StepPlan& plan, int rows,
                                                const StepContext& context);

 private:
  // Answers `requests_`, whose rows follow those of `samples`.
  absl::Status Flush(std::vector<SampledToken>& samples);

  const LayerOps& ops_;
  Sampler sampler_;

  // By row of `Activations::logits`.
  std::vector<SampleRequest> requests_;
  std::vector<std::vector<LogitEdit>> edits_;
  std::vector<SampleResult> results_;
  std::vector<std::vector<float>> logits_;  // Empty unless wanted.
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_HEAD_H_
