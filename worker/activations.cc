#include "worker/activations.h"

#include <algorithm>
#include <variant>

namespace amoeba {
namespace {

void Widen(int& width, int needed) { width = std::max(width, needed); }

// The most that any layer needs of each buffer.
struct Widths {
  void operator()(const AttentionSpec& it) {
    Widen(queries, it.heads * it.head_dim);
    Widen(keys, it.key.outputs());
    Widen(values, it.value.outputs());
    Widen(attended, it.heads * it.head_dim);
    if (it.gated) Widen(wide, it.query.outputs());
    Widen(turns, 2 * static_cast<int>(it.rope.frequencies.size()));
    Widen(head_dim, it.head_dim);
  }

  void operator()(const LatentAttentionSpec& it) {
    Widen(queries, it.heads() * it.key_dim());
    Widen(keys, it.key_dim());
    Widen(values, it.latent.outputs());
    Widen(attended, it.heads() * it.latent.outputs());
    if (it.query_down) Widen(attended, it.query_down->outputs());
    Widen(wide, std::max(it.query.outputs(), it.output.weights.shape.cols));
    Widen(narrow, it.rope_key.outputs());
    Widen(turns, 2 * static_cast<int>(it.rope.frequencies.size()));
    Widen(head_dim, it.key_dim());
  }

  void operator()(const DeltaNetSpec& it) {
    Widen(queries, it.mixed.outputs());
    Widen(keys, it.value_heads);
    Widen(values, it.gate.outputs());
    Widen(attended, it.gate.outputs());
    Widen(wide, it.mixed.outputs());
    Widen(narrow, it.value_heads);
  }

  void operator()(const FfnSpec& it) {
    Widen(attended, it.norm.weight.shape.cols);
    if (it.shared) Widen(shared_width, it.shared->up.shape.rows);
    if (it.experts.empty()) return;
    Widen(experts, static_cast<int>(it.experts.size()));
    Widen(chosen, it.experts_per_token);
    Widen(expert_width, it.experts[0].up.shape.rows);
  }

  int queries = 0;
  int keys = 0;
  int values = 0;
  int attended = 0;
  int wide = 0;
  int narrow = 1;
  int turns = 0;
  int head_dim = 0;
  int experts = 0;
  int chosen = 1;
  int expert_width = 0;
  int shared_width = 0;
};

}  // namespace

Activations::Activations(const ModelSpec& spec, int rows, Arena& arena) {
  Widths most;
  for (const LayerSpec& layer : spec.layers) {
    std::visit(most, layer.mixer);
    if (layer.cross_attention) most(*layer.cross_attention);
    most(layer.ffn);
  }
  limits = {
      .rows = rows,
      .cols = std::max({spec.hidden, most.queries, most.attended, most.wide}),
      .expert_rows = rows * most.chosen,
      .expert_width =
          std::max(most.expert_width, CeilDiv(most.shared_width, most.chosen)),
      .head_dim = most.head_dim,
      .vocab_size = spec.vocab_size};

  residual = arena.Take<float>(rows, spec.hidden);
  normed = arena.Take<float>(rows, spec.hidden);
  turns = arena.Take<float>(rows, most.turns);
  queries = arena.Take<float>(rows, most.queries);
  keys = arena.Take<float>(rows, most.keys);
  values = arena.Take<float>(rows, most.values);
  attended = arena.Take<float>(rows, most.attended);
  wide = arena.Take<float>(rows, most.wide);
  narrow = arena.Take<float>(rows, most.narrow);
  router_logits = arena.Take<float>(rows, most.experts);
  expert_ids = arena.Take<int32_t>(rows, most.chosen);
  expert_weights = arena.Take<float>(rows, most.chosen);
  parts = arena.Take<float>(rows * most.chosen, spec.hidden);
  logits = arena.Take<float>(std::min(rows, kLogitRows), spec.vocab_size);
  samples = arena.Take<SampleResult>(logits.rows, 1);
}

}  // namespace amoeba
