#ifndef AMOEBA_KERNELS_CUDA_ENTRY_RUNNER_H_
#define AMOEBA_KERNELS_CUDA_ENTRY_RUNNER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/cuda/entry_kernels.h"
#include "kernels/cuda/runtime/launcher.h"

namespace amoeba::cuda {

// Launches the ops on entries. Not thread-safe.
class EntryRunner {
 public:
  static std::vector<AnyKernel> Kernels();

  // It keeps nothing in `scratch` from one op to the next.
  EntryRunner(Launcher& launcher, std::span<std::byte> scratch)
      : launcher_(launcher), scratch_(scratch) {}

  // As in `Stream`. They fail for a sequence that is too long.
  absl::Status Store(Tensor<const float> x, const SequenceBatch& batch,
                     const EntryPages& pages);
  absl::Status Choose(const IndexParams& params, Tensor<const float> queries,
                      const SequenceBatch& batch, const EntryPages& pages,
                      Tensor<int32_t> chosen);
  absl::Status Attend(const EntryAttention& params, Tensor<const float> queries,
                      const SequenceBatch& first, const SequenceBatch& second,
                      Tensor<float> out);

 private:
  // A batch, and how many of the latest positions a row reads, or 0 for all.
  struct Reach {
    SequenceBatch batch;
    int positions = 0;
  };
  // Stages runs of at most `most_rows` rows, and calls `launch` for each.
  absl::Status InRuns(
      std::span<const Reach> sources, int most_rows,
      absl::FunctionRef<void(const EntryRows& rows, int count)> launch);

  Launcher& launcher_;
  const std::span<std::byte> scratch_;
  std::vector<EntryRow> rows_;
  std::vector<int32_t> pages_;
};

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_ENTRY_RUNNER_H_
