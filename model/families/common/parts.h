// The parts from which families build their outlines. Their weights have rows
// and columns, but no type or place yet.
#ifndef AMOEBA_MODEL_FAMILIES_COMMON_PARTS_H_
#define AMOEBA_MODEL_FAMILIES_COMMON_PARTS_H_

#include <cstdint>
#include <span>
#include <variant>

#include "model/spec/model_spec.h"

namespace amoeba {

// With these limits, no size in bytes can overflow.
inline constexpr int kMaxLayers = 512;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxHeadDim = 1024;
inline constexpr int kMaxWidth = 1 << 20;
inline constexpr int kMaxVocabSize = 1 << 22;
inline constexpr int kMaxPositions = 1 << 30;
inline constexpr int kMaxTaps = 16;  // Of a convolution.
inline constexpr int kMaxChosenKeys = 1 << 16;

inline WeightRef Unplaced(int rows, int cols) {
  return {.shape = {.rows = rows, .cols = cols}};
}

NormSpec RmsNorm(int width);
NormSpec UnweightedNorm(int width);
NormSpec LayerNorm(int width);
LinearSpec Linear(int outputs, int inputs, bool bias = false);
ExpertSpec GatedExpert(int hidden, int width, bool bias = false);
// With the usual scale of its scores, and no rope.
AttentionSpec PlainAttention(int hidden, int heads, int kv_heads, int head_dim);

void AddBias(LinearSpec& linear);
void AddBiases(ExpertSpec& expert);

inline AttentionSpec& AttentionOf(LayerSpec& layer) {
  return std::get<AttentionSpec>(layer.mixer);
}

// The checkpoint has the weights of all these norms less one. Mixers other than
// plain attention are left to the caller.
void MarkNormsLessOne(ModelSpec& spec);

// Skips ids that are known already, or that the model cannot produce.
void AddEosTokens(std::span<const int64_t> tokens, ModelSpec& spec);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_COMMON_PARTS_H_
