#ifndef AMOEBA_KERNELS_CUDA_ENTRY_KERNELS_H_
#define AMOEBA_KERNELS_CUDA_ENTRY_KERNELS_H_

// The kernels of the ops on entries. Each takes some consecutive rows.

#include <cstdint>

#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/kernel.h"
#include "kernels/entries.h"

namespace amoeba::cuda {

inline constexpr int kEntryThreads = 256;

struct EntryRow {
  int32_t position;
  int32_t tables[2];  // By source: where page 0 would be in `EntryRows::pages`.
};

// Both lists are staged.
struct EntryRows {
  int first;
  const EntryRow* rows;
  const int32_t* pages;
};

// The grid is [row][run of `kEntryThreads` columns].
struct StoreEntriesArgs {
  EntryRows rows;
  Tensor<const float> x;
  EntryPages pages;
};
Kernel<StoreEntriesArgs> StoreEntriesKernel();

// A list is one choice of one row.
struct ChooseEntriesArgs {
  EntryRows rows;
  IndexParams params;
  Tensor<const float> queries;
  EntryPages pages;
  int choices;
  Tensor<int32_t> chosen;  // [list, most], from the op's first row.
  Tensor<float> scores;    // [list, entries], from the launch's first row.
};
// The grid is [run of `kEntryThreads` entries][list].
Kernel<ChooseEntriesArgs> ScoreEntriesKernel();
// The grid is [list].
Kernel<ChooseEntriesArgs> SelectEntriesKernel();

// The grid is [row][head]. A block's warps take the entries in turn, and their
// results are folded in order.
struct AttendEntriesArgs {
  EntryRows rows;
  EntryAttention params;
  Tensor<const float> queries;
  Tensor<float> out;
};
Kernel<AttendEntriesArgs> AttendEntriesKernel();

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_ENTRY_KERNELS_H_
