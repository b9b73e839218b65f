#ifndef AMOEBA_WORKER_STEP_RUNNER_H_
#define AMOEBA_WORKER_STEP_RUNNER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "cache/io/weight_reader.h"
#include "cache/tiers/expert_cache.h"
#include "kernels/backend.h"
#include "model/protocol/step_plan.h"
#include "model/spec/model_spec.h"
#include "model/spec/page_layout.h"
#include "worker/activations.h"
#include "worker/dense_weights.h"
#include "worker/layers/forward.h"
#include "worker/memory/memory_plan.h"
#include "worker/step_context.h"

namespace amoeba {

// Runs steps. Owns a worker's weights, KV pages and buffers, all of
// which it allocates when it is made. Not thread-safe.
class StepRunner {
 public:
  // What `Create` allocates, for the plan.
  static Footprint Measure(const ModelSpec& spec, const Backend& backend,
                           const Backend* miss_backend = nullptr);

  // Loads the dense weights. If `backend` has its own memory, `miss_backend`
  // may run some of the experts that it lacks; see split_misses.h. A drafter
  // takes turns with its `main` model. The arguments, but for `plan`, outlive
  // the runner.
  static absl::StatusOr<std::unique_ptr<StepRunner>> Create(
      const ModelSpec& spec, const MemoryPlan& plan, WeightReader& reader,
      Backend& backend, Backend* miss_backend = nullptr,
      const StepRunner* main = nullptr);

  // Returns a sample for each `LogitRow`, in plan order. Leaves nothing queued
  // and no expert pinned, whatever the result.
  absl::StatusOr<std::vector<SampledToken>> Run(const StepPlan& plan,
                                                const StepContext& context);

  const ModelSpec& spec() const { return spec_; }
  const Activations& buffers() const { return buffers_; }
  Forward& forward() { return forward_; }
  ExpertCache& cache() { return *cache_; }
  std::byte* kv_pool() { return kv_pool_.get(); }
  const MemoryPlan& plan() const { return plan_; }
  Stream& stream() { return *stream_; }

 private:
  StepRunner(const ModelSpec& spec, const MemoryPlan& plan, Buffer scratch,
             const Activations& buffers, Buffer kv_pool, DenseWeights weights,
             std::unique_ptr<Stream> stream, std::unique_ptr<ExpertCache> cache,
             std::unique_ptr<DeviceRouting> routing,
             std::unique_ptr<SplitMisses> split);

  const ModelSpec& spec_;
  const PageLayout pages_;
  const MemoryPlan plan_;
  const Buffer scratch_;
  const Activations buffers_;
  const Buffer kv_pool_;
  const DenseWeights weights_;
  const int64_t weight_bytes_;
  const std::unique_ptr<Stream> stream_;
  const std::unique_ptr<ExpertCache> cache_;
  // Each may be null.
  const std::unique_ptr<DeviceRouting> routing_;
  const std::unique_ptr<SplitMisses> split_;
  Forward forward_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_STEP_RUNNER_H_
