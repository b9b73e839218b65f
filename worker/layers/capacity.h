#ifndef AMOEBA_WORKER_LAYERS_CAPACITY_H_
#define AMOEBA_WORKER_LAYERS_CAPACITY_H_

#include <cstdint>
#include <span>

#include "model/spec/layer_spec.h"

namespace amoeba {

// Makes the experts of `ffn`, which has a capacity, skip the tokens that they
// have no room for. A skipped choice becomes `kNoExpert`, and weighs nothing.
//
// The arguments are in host memory and cover exactly one source text, so no
// sequence takes room from another. `logits` is the router's [tokens, experts].
// `ids` and `weights` are its choices, [tokens, experts_per_token], best first.
// Every token's first choice has its turn before any second one.
void ApplyCapacity(const FfnSpec& ffn, std::span<const float> logits,
                   std::span<int32_t> ids, std::span<float> weights);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_CAPACITY_H_
