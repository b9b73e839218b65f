#ifndef AMOEBA_WORKER_TESTING_SOLO_RUNNER_H_
#define AMOEBA_WORKER_TESTING_SOLO_RUNNER_H_

#include <map>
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

  // What `Chunk` gives each sequence of the plan's KV pages.
  static int PagesEach(const ModelSpec& spec, int max_seq_length);

  // Positions `first` to `end` of `tokens`, with logits for each. A recurrent
  // state goes on from the sequence's chunk before. Only an encoder reads
  // `source`.
  SequenceChunk Chunk(std::span<const int32_t> tokens, int first, int end,
                      std::span<const int32_t> source = {}, int sequence = 0);

  // `observer` may be empty.
  absl::StatusOr<Logits> Run(std::vector<SequenceChunk> chunks,
                             const Observer& observer = {});

  // The same as a server runs it, with nothing observed.
  absl::StatusOr<std::vector<SampledToken>> Sample(
      std::vector<SequenceChunk> chunks);

  void FillDevice() {
    runner_->cache().FillDevice([] { return true; });
  }

  CacheStats stats() const { return runner_->cache().stats(); }
  const StepRunner& runner() const { return *runner_; }
  Backend& backend() { return *backend_; }

 private:
  const ModelSpec* spec_ = nullptr;
  int max_seq_length_ = 0;
  std::map<int, int> chunks_;  // By sequence, how many it has had.
  Placement placement_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<WeightReader> reader_;
  std::unique_ptr<StepRunner> runner_;
};

// Waits for `values` and copies them to the host.
std::vector<float> Fetch(Tensor<const float> values, Stream& stream);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_TESTING_SOLO_RUNNER_H_
