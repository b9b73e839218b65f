// Folds the ways of stretching rotary embeddings into one table of frequencies.
// Each step is rounded to float where transformers rounds it, since the error
// of a frequency grows with the position.
#ifndef AMOEBA_MODEL_FAMILIES_COMMON_ROPE_H_
#define AMOEBA_MODEL_FAMILIES_COMMON_ROPE_H_

#include <optional>
#include <string>
#include <string_view>

#include "model/formats/settings.h"
#include "model/spec/layer_spec.h"

namespace amoeba {

struct RopeDefaults {
  double theta = 10000;
  std::optional<double> rotated_share;  // If unset, any but 1 is refused.
  // If set, the prefix of the only keys that count, such as those for one kind
  // of layer.
  std::string section = {};
  std::optional<double> yarn_amplitude = {};
};

// Both raise `max_positions` to the length that the scaling was set up for.
RopeSpec RopeFromConfig(Settings& config, int head_dim,
                        const RopeDefaults& defaults, int& max_positions);
// Leaves out the divisors of Llama 3, which GGUF keeps in a tensor.
RopeSpec RopeFromGguf(Settings& metadata, int head_dim, int& max_positions,
                      bool default_truncate = true,
                      std::string_view theta_key = "rope.freq_base");
// Without scaling. It reads only the base.
RopeSpec PlainRope(Settings& settings, std::string_view theta_key,
                   double default_theta, int rotated);

// The section of `rope_parameters` for layers of `kind` if there is one, or
// else `otherwise`.
std::string RopeSectionOf(const Settings& config, std::string_view kind,
                          std::string_view otherwise = "none.");

// The factor by which DeepSeek's scaling lengthens whole queries and keys.
double MagnitudeFromConfig(Settings& config);

// The factor by which YaRN lengthens vectors, to keep attention as sharp.
double YarnAmplitude(double factor, double weight = 1);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_COMMON_ROPE_H_
