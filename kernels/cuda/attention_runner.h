#ifndef AMOEBA_KERNELS_CUDA_ATTENTION_RUNNER_H_
#define AMOEBA_KERNELS_CUDA_ATTENTION_RUNNER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/runtime/launcher.h"
#include "kernels/op_types.h"

namespace amoeba::cuda {

// Cuts a stream's attention into tiles, and launches them. Not thread-safe.
class AttentionRunner {
 public:
  static std::vector<AnyKernel> Kernels();
  static int64_t ScratchBytes(const OpLimits& limits);

  // It keeps nothing in `scratch` from one op to the next.
  AttentionRunner(Launcher& launcher, std::span<std::byte> scratch)
      : launcher_(launcher), scratch_(scratch) {}

  // As in `Stream`.
  void StoreKv(Tensor<const float> keys, Tensor<const float> values,
               const SequenceBatch& batch, const KvPages& kv);
  // Does nothing if it cannot fuse the op.
  bool TryTransformAndStore(const HeadTransform& transform,
                            Tensor<float> queries, Tensor<const float> keys,
                            Tensor<const float> values,
                            const SequenceBatch& batch, const KvPages& kv);
  void Attend(const AttentionParams& params, Tensor<const float> queries,
              const SequenceBatch& batch, const KvPages& kv, Tensor<float> out);

 private:
  // Fills `slots_`.
  void FindSlots(const SequenceBatch& batch);
  void AddSequence(const AttentionParams& params, const SequenceRows& sequence);
  // Launches the tiles that have been added.
  void Flush();
  void LaunchTiles(std::span<const AttentionTile> tiles, float* partials);

  Launcher& launcher_;
  const std::span<std::byte> scratch_;

  // Of the op in hand.
  AttendArgs args_ = {};
  std::span<const int32_t> buckets_;
  int tile_queries_ = 0;
  std::vector<int32_t> pages_;
  std::vector<AttentionTile> whole_tiles_;  // Each has one block.
  std::vector<AttentionTile> split_tiles_;  // Each has one for each split.
  int64_t partial_floats_ = 0;              // That those need.

  std::vector<int32_t> slots_;
};

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_ATTENTION_RUNNER_H_
