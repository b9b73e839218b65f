#ifndef AMOEBA_KERNELS_CPU_ENTRY_RUNNER_H_
#define AMOEBA_KERNELS_CPU_ENTRY_RUNNER_H_

#include <cstdint>

#include "base/thread_pool.h"
#include "kernels/cpu/kernels.h"

namespace amoeba::cpu {

// Divides the ops on entries among a pool's threads. Not thread-safe.
class EntryRunner {
 public:
  // `scratch` has a row for each thread, as attention needs it.
  EntryRunner(InstructionSet set, ThreadPool& pool, Tensor<float> scratch)
      : kernels_(SelectEntryKernels(set)), pool_(pool), scratch_(scratch) {}

  // As in `Stream`.
  void Choose(const IndexParams& params, Tensor<const float> queries,
              const SequenceBatch& batch, const EntryPages& pages,
              Tensor<int32_t> chosen);
  void Attend(const EntryAttention& params, Tensor<const float> queries,
              const SequenceBatch& first, const SequenceBatch& second,
              Tensor<float> out);

 private:
  const EntryKernels kernels_;
  ThreadPool& pool_;
  const Tensor<float> scratch_;
};

}  // namespace amoeba::cpu

#endif  // AMOEBA_KERNELS_CPU_ENTRY_RUNNER_H_
