#include "worker/activations.h"

#include <algorithm>
#include <variant>

namespace amoeba {
namespace {

constexpr int kExchangedCols = 64;

void Widen(int& width, int needed) { width = std::max(width, needed); }

// The most that any layer needs of each buffer.
struct Widths {
  void operator()(const AttentionSpec& it) {
    Widen(queries, it.heads * it.head_dim);
    Widen(keys, it.key.outputs());
    Widen(values, it.key.outputs());
    Widen(attended, it.heads * it.head_dim);
    if (it.gated || it.value_dim() < it.head_dim)
      Widen(wide, it.query.outputs());
    if (it.head_gate) Widen(narrow, it.heads);
    Widen(all_heads, it.output.gathered_inputs.total);
    if (it.output.gathered_inputs.total > 0)
      Widen(all_heads, it.query.gathered_outputs);
    Widen(all_keys, it.key.gathered_outputs);
    for (const auto* norm : {&it.query_norm, &it.value_norm}) {
      if (*norm && (*norm)->weight.shape.rows == 0) Widen(ones, it.head_dim);
    }
    if (const auto& index = it.indexer) {
      AddIndexer(index->query, index->key.outputs(),
                 index->heads() * index->chosen);
    }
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
    Widen(all_heads, it.output.gathered_inputs.total);
    Widen(turns, 2 * static_cast<int>(it.rope.frequencies.size()));
    Widen(head_dim, it.key_dim());
    if (it.indexer)
      AddIndexer(it.indexer->query, it.indexer->key.outputs(), it.chosen_keys);
  }

  void operator()(const CompressedAttentionSpec& it) {
    Widen(queries, it.query.outputs());
    Widen(attended, it.query.outputs());
    Widen(wide,
          std::max(it.query_down.outputs(), it.output.weights.shape.cols));
    Widen(index_keys, it.head_dim());
    Widen(all_heads, it.output.gathered_inputs.total);
    Widen(turns, 2 * static_cast<int>(it.rope.frequencies.size()));
    Widen(head_dim, it.head_dim());
    Widen(ones, it.head_dim());
    int pooled = it.compressor ? it.compressor->values.outputs() : 0;
    if (const auto& index = it.indexer) {
      AddIndexer(index->query, index->keys.width(), index->chosen);
      Widen(pooled, index->keys.values.outputs());
    }
    Widen(keys, std::max(pooled, it.head_dim()));
    Widen(values, pooled);
  }

  void AddIndexer(const LinearSpec& query, int width, int choices) {
    Widen(index_queries, query.outputs());
    Widen(index_keys, width);
    Widen(index_weights, query.outputs() / width);
    Widen(chosen_entries, choices);
    Widen(head_dim, width);
  }

  void operator()(const KimiDeltaSpec& it) {
    const int width = it.heads * it.head_dim;
    Widen(queries, 3 * width);
    Widen(keys, width);
    Widen(values, width);
    Widen(attended, width);
    Widen(wide, width);
    Widen(narrow, it.heads);
  }

  void operator()(const MambaSpec& it) {
    Widen(queries, it.mixed.outputs());
    Widen(values, it.gate.outputs());
    Widen(attended, it.gate.outputs());
    Widen(wide, it.mixed.outputs());
    Widen(narrow, it.heads);
    Widen(ones, it.gate.outputs() / it.groups);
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
    if (it.shared) Widen(shared_width, it.shared->down.shape.cols);
    if (it.shared_norm) Widen(wide, it.norm.weight.shape.cols);
    if (it.experts.empty()) return;
    const int inputs = it.experts[0].up.shape.cols;
    if (it.latent_down || it.weighs_input) Widen(expert_inputs, inputs);
    if (it.latent_up || it.routed_post_norm) Widen(expert_sums, inputs);
    if (it.fixed_choices) Widen(narrow, it.experts_per_token);
    Widen(expert_outputs, it.experts[0].down.shape.rows);
    Widen(experts, static_cast<int>(it.experts.size()));
    Widen(chosen, it.experts_per_token);
    Widen(expert_width, it.experts[0].down.shape.cols);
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
  int expert_outputs = 0;
  int shared_width = 0;
  int ones = 0;
  int result = 0;
  int index_queries = 0;
  int index_keys = 0;
  int index_weights = 0;
  int chosen_entries = 0;
  int expert_inputs = 0;
  int expert_sums = 0;
  int all_heads = 0;
  int all_keys = 0;
};

}  // namespace

Activations::Activations(const ModelSpec& spec, int rows, Arena& arena) {
  Widths most;
  for (const LayerSpec& layer : spec.layers) {
    std::visit(most, layer.mixer);
    if (layer.cross_attention) most(*layer.cross_attention);
    most(layer.ffn);
    if (layer.after_mixer.norm || layer.after_ffn.norm || spec.streams)
      most.result = spec.hidden;
  }
  const int count = spec.streams ? spec.streams->count : 0;
  Widen(most.ones, count * spec.hidden);
  Widen(most.chosen_entries, spec.team.carried_choices);
  if (spec.predictor) Widen(most.wide, 2 * spec.hidden);
  limits = {.rows = rows,
            .cols = std::max({spec.hidden, count * spec.hidden, most.queries,
                              most.attended, most.wide, most.all_heads}),
            .expert_rows = rows * most.chosen,
            .expert_width = std::max(most.expert_width,
                                     CeilDiv(most.shared_width, most.chosen)),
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
  ones = arena.Take<float>(1, most.ones);
  result = arena.Take<float>(rows, most.result);
  streams = arena.Take<float>(rows, count * spec.hidden);
  normed_streams = arena.Take<float>(rows, streams.cols);
  stream_logits = arena.Take<float>(rows, (2 + count) * count);
  states = arena.Take<float>(rows, spec.keeps_states ? spec.hidden : 0);
  index_queries = arena.Take<float>(rows, most.index_queries);
  index_keys = arena.Take<float>(rows, most.index_keys);
  index_weights = arena.Take<float>(rows, most.index_weights);
  chosen = arena.Take<int32_t>(rows, most.chosen_entries);
  expert_inputs = arena.Take<float>(rows, most.expert_inputs);
  expert_sums = arena.Take<float>(rows, most.expert_sums);
  router_logits = arena.Take<float>(rows, most.experts);
  expert_ids = arena.Take<int32_t>(rows, most.chosen);
  expert_weights = arena.Take<float>(rows, most.chosen);
  parts = arena.Take<float>(rows * most.chosen, most.expert_outputs);
  logits = arena.Take<float>(std::min(rows, kLogitRows), spec.vocab_size);
  samples = arena.Take<SampleResult>(logits.rows, 1);
  if (spec.part.tensor_size == 1) return;

  all_heads = arena.Take<float>(rows, most.all_heads);
  all_keys = arena.Take<float>(rows, most.all_keys);
  inner = arena.Take<float>(limits.expert_rows, limits.expert_width);
  // One gather fills at most these buffers, with each rank's part once and its
  // own also in int8.
  const int64_t projected = most.queries + most.keys + most.values +
                            most.attended + most.wide + most.all_heads +
                            most.all_keys + most.index_queries +
                            most.index_keys + most.narrow;
  const int64_t floats =
      std::max({rows * std::max<int64_t>(projected, spec.hidden),
                2 * inner.size(), 2 * all_heads.size(), logits.size()});
  constexpr int kMostParts = 8;  // For each rank, and each starts a row.
  exchanged = arena.Take<float>(static_cast<int>(floats / kExchangedCols) +
                                    kMostParts * spec.part.tensor_size,
                                kExchangedCols);
}

}  // namespace amoeba
