// The parts from which families build their outlines.
#ifndef AMOEBA_MODEL_FAMILIES_DECODER_H_
#define AMOEBA_MODEL_FAMILIES_DECODER_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "model/model_spec.h"
#include "model/settings.h"

namespace amoeba {

// With these limits, no size in bytes can overflow.
inline constexpr int kMaxLayers = 512;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxHeadDim = 1024;
inline constexpr int kMaxWidth = 1 << 20;
inline constexpr int kMaxVocabSize = 1 << 22;

// What transformers assumes for keys that a family's config leaves out.
struct ConfigDefaults {
  double rope_theta = 10000;
  double norm_epsilon = 1e-6;
  int kv_heads = 0;  // 0 is one for each head.
};

// A decoder in the manner of Llama, whose layers still lack their FFNs.
ModelSpec DecoderFromConfig(Settings& config,
                            const ConfigDefaults& defaults = {});

// The same with its FFNs, which every architecture describes alike, but without
// a vocabulary, whose size only the embedding tensor states reliably.
ModelSpec DecoderFromGguf(Settings& metadata, bool adjacent_pairs);

// The window of `sliding_window`, or 0 if it is null.
int WindowFromConfig(Settings& config, int fallback);

FfnSpec DenseFfn(Settings& settings, int hidden, std::string_view width_key);

struct RoutedFfnKeys {
  std::string_view experts = "num_local_experts";
  std::string_view experts_per_token = "num_experts_per_tok";
  std::string_view width = "intermediate_size";
};
FfnSpec RoutedFfn(Settings& settings, int hidden,
                  const RoutedFfnKeys& keys = {});

// Weights that have a size but no type or place yet.
inline WeightRef Unplaced(int rows, int cols) {
  return {.shape = {.rows = rows, .cols = cols}};
}

// Skips ids that are known already, or that the model cannot produce.
void AddEosTokens(std::span<const int64_t> tokens, ModelSpec& spec);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_DECODER_H_
