#ifndef AMOEBA_KERNELS_CUDA_RUNTIME_REPLAYER_H_
#define AMOEBA_KERNELS_CUDA_RUNTIME_REPLAYER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/cuda/runtime/gpu.h"

namespace amoeba::cuda {

// Holds launches back, and queues them as a graph if it has had the very same
// ones before. A graph is found by every byte of its launches, so none can be
// out of date. Not thread-safe.
class Replayer {
 public:
  // Once the runs that it knows take more than this, it forgets them all.
  static constexpr int64_t kMaxKnownBytes = 12 << 20;

  // The arguments must have no stray bits in their padding.
  void Add(const KernelLaunch& launch);
  // Queues what has been added.
  void Submit(Queue& queue);

 private:
  struct Known {
    int sightings = 0;
    std::unique_ptr<Graph> graph;
  };

  // Null unless the run is worth one.
  Graph* FindGraph(Queue& queue);

  std::vector<KernelLaunch> launches_;
  std::string bytes_;  // For each launch, its shape and then its arguments.
  absl::flat_hash_map<std::string, Known> known_;
  int64_t known_bytes_ = 0;
};

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_RUNTIME_REPLAYER_H_
