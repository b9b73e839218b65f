#ifndef AMOEBA_CACHE_IO_READY_EXPERT_H_
#define AMOEBA_CACHE_IO_READY_EXPERT_H_

#include <cstdint>

#include "kernels/op_types.h"

namespace amoeba {

// An expert whose weights are in memory, in a slot or in the page cache.
struct ReadyExpert {
  int32_t expert = 0;
  ExpertWeights weights;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_IO_READY_EXPERT_H_
