// Ops on one row that cost too little to be worth vectorising.
//
// They evaluate sines and exponentials in double precision and round the
// result, so that hosts with different C libraries agree.
#ifndef AMOEBA_KERNELS_ROW_OPS_H_
#define AMOEBA_KERNELS_ROW_OPS_H_

#include <cstdint>
#include <span>

#include "kernels/op_types.h"

namespace amoeba {

// Where a row of a batch lies.
struct RowPlace {
  int position = 0;
  std::span<const int32_t> pages;
};
RowPlace PlaceOf(const SequenceBatch& batch, int row);

// One row of `Stream::Rope`.
void RopeRow(const RopeParams& params, int position, std::span<float> queries,
             std::span<float> keys);

// One row of `Stream::Route`.
void RouteRow(std::span<const float> logits, bool normalize,
              std::span<int32_t> experts, std::span<float> weights);

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_ROW_OPS_H_
