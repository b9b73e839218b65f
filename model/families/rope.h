// Folds the ways of stretching rotary embeddings into one table of frequencies.
// Each step is rounded to float where transformers rounds it, since the error
// of a frequency grows with the position.
#ifndef AMOEBA_MODEL_FAMILIES_ROPE_H_
#define AMOEBA_MODEL_FAMILIES_ROPE_H_

#include "model/model_spec.h"
#include "model/settings.h"

namespace amoeba {

inline constexpr int kMaxPositions = 1 << 30;

// Both raise `max_positions` to the length that YaRN was set up for.
RopeSpec RopeFromConfig(Settings& config, int head_dim, double default_theta,
                        int& max_positions);
// Leaves out the divisors of Llama 3, which GGUF keeps in a tensor.
RopeSpec RopeFromGguf(Settings& metadata, int head_dim, int& max_positions);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_ROPE_H_
