#ifndef AMOEBA_WORKER_LAYERS_DEVICE_ROUTING_H_
#define AMOEBA_WORKER_LAYERS_DEVICE_ROUTING_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cache/tiers/device_cache.h"
#include "kernels/backend.h"
#include "model/spec/model_spec.h"
#include "worker/arena.h"
#include "worker/dense_weights.h"

namespace amoeba {

// The tables in device memory from which a lone worker's decode step finds its
// experts without the host: each layer's choices, and each expert's slot and
// biases. Not thread-safe.
class DeviceRouting {
 public:
  // What `Create` allocates.
  static int64_t DeviceBytes(const ModelSpec& spec);

  // The arguments outlive the result.
  static absl::StatusOr<std::unique_ptr<DeviceRouting>> Create(
      const ModelSpec& spec, const DenseWeights& weights, DeviceCache& cache,
      Backend& device, Stream& stream);

  // Each choice reads its expert's weights anew, which suits only a few rows.
  int most_rows() const { return most_rows_; }
  // If so, no choice can miss, and the host need not hear of any in time.
  bool complete() const { return cache_.complete(); }

  // Room for the choices of `layer`, which lasts until its next step.
  Tensor<int32_t> Choices(int layer, int rows) const;
  // Queues any change to the layer's slots. See `DeviceCache::Locate`.
  ExpertBank Bank(int layer);

  // Once a complete step is over, fetches the choices of its `rows` rows. It
  // calls `note` with each routed layer's, which returns how many experts ran.
  using Note =
      absl::FunctionRef<int(int layer, std::span<const int32_t> choices)>;
  absl::Status Review(int rows, Note note);

 private:
  // Each has a row for each layer.
  struct Tables {
    Tables(const ModelSpec& spec, Arena& arena);

    Tensor<int32_t> choices;
    Tensor<int32_t> slots;
    Tensor<ExpertBiases> biases;  // Has no columns if no expert has one.
  };

  DeviceRouting(const ModelSpec& spec, DeviceCache& cache, Stream& stream,
                Buffer memory, const Tables& tables);

  const ModelSpec& spec_;
  DeviceCache& cache_;
  Stream& stream_;
  const Buffer memory_;
  const Tables tables_;
  const int most_rows_;
  std::vector<std::vector<int32_t>> sent_slots_;  // By layer.
  std::vector<int32_t> host_;                     // Kept only for its capacity.
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_DEVICE_ROUTING_H_
