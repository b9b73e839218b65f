#ifndef AMOEBA_KERNELS_REFERENCE_ENTRIES_H_
#define AMOEBA_KERNELS_REFERENCE_ENTRIES_H_

// The ops of the same names, as plainly as they can be written.

#include <array>
#include <cstdint>

#include "kernels/entries.h"

namespace amoeba::reference {

void ChooseEntries(const IndexParams& params, Tensor<const float> queries,
                   const SequenceBatch& batch, const EntryPages& pages,
                   Tensor<int32_t> chosen);

void AttendEntries(const EntryAttention& params, Tensor<const float> queries,
                   const std::array<SequenceBatch, 2>& batches,
                   Tensor<float> out);

}  // namespace amoeba::reference

#endif  // AMOEBA_KERNELS_REFERENCE_ENTRIES_H_
