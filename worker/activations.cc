#include "worker/activations.h"

#include <algorithm>

namespace amoeba {

Activations::Activations(const ModelSpec& spec, int rows, Arena& arena) {
  int query_width = 0;
  int kv_width = 0;
  int experts = 0;
  int chosen = 0;
  for (const auto& [attention, ffn] : spec.layers) {
    query_width = std::max(query_width, attention.query.shape.rows);
    kv_width = std::max(kv_width, attention.key.shape.rows);
    experts = std::max(experts, static_cast<int>(ffn.experts.size()));
    chosen = std::max(chosen, ffn.experts_per_token);
    limits.head_dim = std::max(limits.head_dim, attention.head_dim);
    limits.expert_width =
        std::max(limits.expert_width, ffn.experts[0].gate.shape.rows);
  }
  limits.rows = rows;
  limits.cols = std::max(spec.hidden, query_width);
  limits.expert_rows = rows * chosen;

  residual = arena.Take<float>(rows, spec.hidden);
  normed = arena.Take<float>(rows, spec.hidden);
  queries = arena.Take<float>(rows, query_width);
  keys = arena.Take<float>(rows, kv_width);
  values = arena.Take<float>(rows, kv_width);
  attended = arena.Take<float>(rows, query_width);
  router_logits = arena.Take<float>(rows, experts);
  expert_ids = arena.Take<int32_t>(rows, chosen);
  expert_weights = arena.Take<float>(rows, chosen);
  parts = arena.Take<float>(rows * chosen, spec.hidden);
  logits = arena.Take<float>(std::min(rows, kLogitRows), spec.vocab_size);
}

}  // namespace amoeba
