// The most that any one layer of a model asks of what holds or runs experts.
#ifndef AMOEBA_CACHE_POLICY_EXPERT_SIZES_H_
#define AMOEBA_CACHE_POLICY_EXPERT_SIZES_H_

#include <algorithm>
#include <cstddef>

#include "model/spec/model_spec.h"

namespace amoeba {

inline int MostExperts(const ModelSpec& spec) {
  size_t most = 0;
  for (const LayerSpec& layer : spec.layers) {
    most = std::max(most, layer.ffn.experts.size());
  }
  return static_cast<int>(most);
}

// The rows of an up matrix. Shared experts do not count.
inline int WidestExpert(const ModelSpec& spec) {
  int width = 0;
  for (const LayerSpec& layer : spec.layers) {
    if (layer.ffn.experts.empty()) continue;
    width = std::max(width, layer.ffn.experts[0].up.shape.rows);
  }
  return width;
}

}  // namespace amoeba

#endif  // AMOEBA_CACHE_POLICY_EXPERT_SIZES_H_
