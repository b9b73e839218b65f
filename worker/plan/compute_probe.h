#ifndef AMOEBA_WORKER_PLAN_COMPUTE_PROBE_H_
#define AMOEBA_WORKER_PLAN_COMPUTE_PROBE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "model/spec/model_spec.h"
#include "worker/plan/speed_model.h"

namespace amoeba {

// Times the ops of a back end that computes in host memory, in shapes like a
// model's. Its made-up weights are too many for the processor's caches. Each
// measurement takes about a fifth of a second. Not thread-safe.
class ComputeProbe {
 public:
  // `spec` and `backend` outlive it. A prefill step has `step_tokens` rows.
  static absl::StatusOr<ComputeProbe> Create(const ModelSpec& spec,
                                             Backend& backend, int threads,
                                             int step_tokens);

  std::span<const std::byte> memory() const { return {weights_.get(), bytes_}; }

  // Bytes are measured with one row, and arithmetic with a prefill's.
  OpRate Products(WeightType type);
  OpRate Attention();

 private:
  ComputeProbe(const ModelSpec& spec, int step_tokens);

  // The next `bytes` of the weights, which have long left the caches.
  std::byte* Take(int64_t bytes);

  // Those of a typical layer, cut down to keep the measurements short.
  AttentionShape attention_;
  Activation activation_;
  int hidden_ = 0;
  int width_ = 0;
  int chosen_ = 1;
  int expert_rows_ = 0;

  Buffer weights_;
  size_t bytes_ = 0;
  size_t taken_ = 0;
  std::vector<float> in_;
  std::vector<float> out_;
  std::vector<int32_t> counting_;  // 0, 1, 2...
  std::unique_ptr<Stream> stream_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_PLAN_COMPUTE_PROBE_H_
