#ifndef AMOEBA_WORKER_STEP_RUNNER_H_
#define AMOEBA_WORKER_STEP_RUNNER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cache/expert_cache.h"
#include "cache/weight_reader.h"
#include "kernels/backend.h"
#include "model/memory_plan.h"
#include "model/model_spec.h"
#include "model/step_plan.h"
#include "worker/activations.h"
#include "worker/dense_weights.h"
#include "worker/layers/ffn.h"
#include "worker/step_context.h"

namespace amoeba {

// The one forward pass. Owns a worker's weights, KV pages and buffers, all of
// which it allocates when it is made. Not thread-safe.
class StepRunner {
 public:
  // What `Create` allocates, for the plan.
  static Footprint Measure(const ModelSpec& spec, const Backend& backend);

  // Loads the dense weights. `spec`, `reader` and `backend` outlive the runner.
  static absl::StatusOr<std::unique_ptr<StepRunner>> Create(
      const ModelSpec& spec, const MemoryPlan& plan, WeightReader& reader,
      Backend& backend);

  // Gets each row's logits, in host memory that it may change, in plan order.
  using LogitsSink = absl::FunctionRef<absl::Status(
      const SequenceChunk&, const LogitRow&, std::span<float> logits)>;

  // Leaves nothing queued and no expert pinned, whatever the result.
  absl::Status Run(const StepPlan& plan, const StepContext& context,
                   LogitsSink sink);

  ExpertCache& cache() { return *cache_; }
  std::vector<std::vector<int32_t>> TakeExpertRows() {
    return ffn_.TakeExpertRows();
  }

 private:
  StepRunner(const ModelSpec& spec, const MemoryPlan& plan, Buffer scratch,
             const Activations& buffers, Buffer kv_pool, DenseWeights weights,
             std::unique_ptr<ExpertCache> cache,
             std::unique_ptr<Stream> stream);

  void FormBatch(const StepPlan& plan);
  absl::Status RunLayers(const StepPlan& plan, const StepContext& context);
  absl::Status RunHead(const StepPlan& plan, const StepContext& context,
                       LogitsSink sink);

  const ModelSpec& spec_;
  const MemoryPlan plan_;
  const Buffer scratch_;
  Activations buffers_;
  const Buffer kv_pool_;
  const std::vector<KvPages> kv_;  // By layer.
  const DenseWeights weights_;
  const std::unique_ptr<ExpertCache> cache_;
  const std::unique_ptr<Stream> stream_;
  Ffn ffn_;

  // The running step.
  std::vector<SequenceRows> batch_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> logit_rows_;
  std::vector<float> host_logits_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_STEP_RUNNER_H_
