#ifndef AMOEBA_WORKER_TESTING_SOLO_RUNNER_H_
#define AMOEBA_WORKER_TESTING_SOLO_RUNNER_H_

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/step_runner.h"

namespace amoeba {

// A `StepRunner` that is the only rank, for tests that want raw logits.
class SoloRunner {
 public:
  using Logits = std::vector<std::vector<float>>;

  // `spec` and any `miss_backend` outlive it.
  static absl::StatusOr<SoloRunner> Create(const ModelSpec& spec,
                                           const MemoryPlan& plan,
                                           std::unique_ptr<Backend> backend,
                                           Backend* miss_backend = nullptr);

  // `observer` may be empty.
  absl::StatusOr<Logits> Run(std::vector<SequenceChunk> chunks,
                             const Observer& observer = {});

  CacheStats stats() const { return runner_->cache().stats(); }

 private:
  const ModelSpec* spec_ = nullptr;
  Placement placement_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<WeightReader> reader_;
  std::unique_ptr<StepRunner> runner_;
};

// Positions `first` to `end` of `tokens`, with logits for each. The sequence
// has consecutive pages from `first_page`.
SequenceChunk ChunkOf(std::span<const int32_t> tokens, int first, int end,
                      int first_page = 0);

// Gives `chunk` its fixed pages, consecutive from `first_page`, and any source.
SequenceChunk WithFixedState(SequenceChunk chunk, const ModelSpec& spec,
                             std::span<const int32_t> source, int first_page);

// Waits for `values` and copies them to the host.
std::vector<float> Fetch(Tensor<const float> values, Stream& stream);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_TESTING_SOLO_RUNNER_H_
