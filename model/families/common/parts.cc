#include "model/families/common/parts.h"

#include <algorithm>
#include <cmath>

namespace amoeba {

NormSpec RmsNorm(int width) { return {.weight = Unplaced(1, width)}; }

NormSpec UnweightedNorm(int width) { return {.weight = Unplaced(0, width)}; }

NormSpec LayerNorm(int width) {
  return {Unplaced(1, width), Unplaced(1, width)};
}

LinearSpec Linear(int outputs, int inputs, bool bias) {
  LinearSpec linear = {.weights = Unplaced(outputs, inputs)};
  if (bias) AddBias(linear);
  return linear;
}

ExpertSpec GatedExpert(int hidden, int width, bool bias) {
  ExpertSpec expert = {.gate = Unplaced(width, hidden),
                       .up = Unplaced(width, hidden),
                       .down = Unplaced(hidden, width)};
  if (bias) AddBiases(expert);
  return expert;
}

AttentionSpec PlainAttention(int hidden, int heads, int kv_heads,
                             int head_dim) {
  return {.heads = heads,
          .kv_heads = kv_heads,
          .head_dim = head_dim,
          .score_scale = static_cast<float>(1 / std::sqrt(head_dim)),
          .norm = RmsNorm(hidden),
          .query = Linear(heads * head_dim, hidden),
          .key = Linear(kv_heads * head_dim, hidden),
          .value = Linear(kv_heads * head_dim, hidden),
          .output = Linear(hidden, heads * head_dim)};
}

void AddBias(LinearSpec& linear) {
  linear.bias = Unplaced(1, linear.outputs());
}

void AddBiases(ExpertSpec& expert) {
  expert.up_bias = Unplaced(1, expert.up.shape.rows);
  if (expert.has_gate()) expert.gate_bias = expert.up_bias;
  expert.down_bias = Unplaced(1, expert.down.shape.rows);
}

void MarkNormsLessOne(ModelSpec& spec) {
  const auto mark = [](NormSpec& norm) {
    norm.weight.transform = WeightRef::Transform::kPlusOne;
  };
  mark(spec.final_norm);
  for (LayerSpec& layer : spec.layers) {
    mark(layer.ffn.norm);
    auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
    if (attention == nullptr) continue;
    mark(attention->norm);
    if (attention->query_norm) mark(*attention->query_norm);
    if (attention->key_norm) mark(*attention->key_norm);
    if (!attention->indexer) continue;
    mark(attention->indexer->query_norm);
    mark(attention->indexer->key_norm);
  }
}

void AddEosTokens(std::span<const int64_t> tokens, ModelSpec& spec) {
  for (const int64_t token : tokens) {
    if (token >= 0 && token < spec.vocab_size) {
      spec.eos_tokens.push_back(static_cast<int32_t>(token));
    }
  }
  std::ranges::sort(spec.eos_tokens);
  spec.eos_tokens.erase(std::ranges::unique(spec.eos_tokens).begin(),
                        spec.eos_tokens.end());
}

}  // namespace amoeba
