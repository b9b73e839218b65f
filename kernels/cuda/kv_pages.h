// Places in the pages that attention_kernels.h describes. For kernel sources.
#ifndef AMOEBA_KERNELS_CUDA_KV_PAGES_H_
#define AMOEBA_KERNELS_CUDA_KV_PAGES_H_

#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/device_code.h"

namespace amoeba::cuda {

__device__ inline std::byte* HeadInPage(const KvPages& kv, KvType type,
                                        int page, int kv_head, bool values) {
  const auto block_bytes =
      static_cast<int>(KeyPageBytes(1, kKvBlockValues, type));
  return kv.data + page * kv.page_stride +
         ((values ? kv.kv_heads : 0) + kv_head) *
             (PaddedDim(kv) / kKvBlockValues) * block_bytes;
}

// Of value `i` of a quantised head.
__device__ inline uint16_t& ScaleOf(const KvPages& kv, std::byte* head, int i) {
  return reinterpret_cast<uint16_t*>(
      head + kPageTokens * PaddedDim(kv))[i / kKvBlockValues];
}

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_KV_PAGES_H_
