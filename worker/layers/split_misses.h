#ifndef AMOEBA_WORKER_LAYERS_SPLIT_MISSES_H_
#define AMOEBA_WORKER_LAYERS_SPLIT_MISSES_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cache/tiers/device_cache.h"
#include "kernels/backend.h"
#include "model/spec/model_spec.h"
#include "worker/layers/miss_balance.h"

namespace amoeba {

// Runs a share of the experts that a device lacks on the CPU, straight from the
// host's slots, while the rest are copied and run. Which go where depends on
// the cache and on timings, so same bits hold only where the two compute alike.
// Not thread-safe.
class SplitMisses {
 public:
  // Whether `cpu` takes the experts of some layer.
  static bool HasWork(const ModelSpec& spec, const Backend& cpu);

  // What `Create` allocates.
  static int64_t DeviceBytes(const ModelSpec& spec);
  static int64_t HostBytes(const ModelSpec& spec, const Backend& cpu);

  // Times the link to `device`. `cpu` packs weights as `device` does. The
  // arguments outlive the result.
  static absl::StatusOr<std::unique_ptr<SplitMisses>> Create(
      const ModelSpec& spec, DeviceCache& cache, Backend& device,
      Stream& stream, Backend& cpu);

  // An expert's rows and biases, without its weights.
  using GroupOf = absl::FunctionRef<ExpertGroup(int32_t expert)>;

  // In place of `ExpertCache::Run`, for a `run_wave` that takes its rows from
  // `x` to `out`. After an error, work may still be queued.
  absl::Status Run(int layer, Tensor<const float> x, Tensor<float> out,
                   GroupOf group_of, ExpertCache::WaveRunner run_wave);

 private:
  SplitMisses(const ModelSpec& spec, DeviceCache& cache, Stream& stream,
              const Backend& cpu, std::unique_ptr<Stream> cpu_stream,
              Buffer gathered, double link_rate);

  // Queues the download of the rows and biases of `experts`, and fills
  // `groups_`.
  void Fetch(const FfnSpec& ffn, std::span<const int32_t> experts,
             Tensor<const float> x, GroupOf group_of);

  const ModelSpec& spec_;
  std::vector<bool> splits_;  // By layer.
  DeviceCache& cache_;
  Stream& stream_;
  const std::unique_ptr<Stream> cpu_;
  MissBalance balance_;

  // Each has `MissBalance::kMaxRows` rows. An expert's are consecutive.
  const Buffer gathered_;  // On the device.
  std::vector<float> inputs_;
  std::vector<float> outputs_;
  std::vector<float> biases_;      // Gate, up and down, for each expert.
  std::vector<int32_t> all_rows_;  // 0, 1, 2 and so on.

  // Kept only for their capacity.
  std::vector<int32_t> sources_;     // The row of `x` of each input.
  std::vector<ExpertGroup> groups_;  // Of the CPU's experts, in host memory.
  std::vector<ExpertGroup> wave_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_SPLIT_MISSES_H_
