#ifndef AMOEBA_WORKER_KV_POOL_H_
#define AMOEBA_WORKER_KV_POOL_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/op_types.h"
#include "model/model_spec.h"

namespace amoeba {

// A page holds its positions for all layers side by side, so the memory of
// pages that were never used is never touched.
inline int64_t KvPageBytes(const ModelSpec& spec) {
  int64_t bytes = 0;
  for (const LayerSpec& layer : spec.layers) {
    bytes += KvPageBytes(layer.attention.kv_heads, layer.attention.head_dim);
  }
  return bytes;
}

// Each layer's view of the pages at `pool`.
inline std::vector<KvPages> KvPagesByLayer(const ModelSpec& spec,
                                           std::byte* pool) {
  const int64_t stride = KvPageBytes(spec);
  std::vector<KvPages> layers;
  for (const auto& [attention, ffn] : spec.layers) {
    layers.push_back({pool, stride, attention.kv_heads, attention.head_dim});
    pool += KvPageBytes(attention.kv_heads, attention.head_dim);
  }
  return layers;
}

}  // namespace amoeba

#endif  // AMOEBA_WORKER_KV_POOL_H_
