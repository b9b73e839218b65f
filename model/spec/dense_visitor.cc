#include "model/spec/dense_visitor.h"

#include <optional>
#include <variant>

namespace amoeba {
namespace {

// Stores fix the order, so a part that is new comes after the older ones.
struct Walker {
  template <typename... Parts>
  void Visit(const Parts&... parts) {
    ((*this)(parts), ...);
  }

  template <typename Part>
  void operator()(const std::optional<Part>& part) {
    if (part) (*this)(*part);
  }

  // A bare reference is a table, unless its part says otherwise.
  void operator()(const WeightRef& table) { on_table(table); }
  void operator()(const NormSpec& norm) {
    if (norm.weight.shape.rows > 0) Visit(norm.weight, norm.bias);
  }
  void operator()(const PositionBiasSpec& bias) { Visit(bias.table); }
  void operator()(const EncoderSpec& encoder) { Visit(encoder.final_norm); }

  void operator()(const LinearSpec& linear) {
    if (linear.outputs() > 0) on_matrix(linear.weights);
    Visit(linear.bias);
  }

  void operator()(const AttentionSpec& it) {
    Visit(it.norm, it.query, it.key, it.value, it.output, it.query_norm,
          it.key_norm, it.sinks, it.position_bias, it.value_norm, it.head_gate,
          it.indexer);
  }

  void operator()(const BlockIndexerSpec& it) {
    Visit(it.query, it.key, it.query_norm, it.key_norm);
  }
  void operator()(const IndexerSpec& it) {
    Visit(it.query, it.key, it.key_norm, it.weights);
  }

  void operator()(const LatentAttentionSpec& it) {
    Visit(it.norm, it.query_down, it.query_norm, it.query, it.latent,
          it.latent_norm, it.rope_key, it.output, it.indexer);
    for (const WeightRef& head : it.key_heads) on_matrix(head);
    for (const WeightRef& head : it.value_heads) on_matrix(head);
  }

  void operator()(const DeltaNetSpec& it) {
    Visit(it.norm, it.mixed, it.convolution, it.gate, it.strength, it.time_step,
          it.decay_rates, it.output_norm, it.output);
  }

  void operator()(const KimiDeltaSpec& it) {
    for (size_t i = 0; i < it.projections.size(); ++i)
      Visit(it.projections[i], it.convolutions[i]);
    Visit(it.norm, it.strength, it.time_step_down, it.time_step, it.gate_down,
          it.gate, it.decay_rates, it.output_norm, it.output);
  }

  void operator()(const MambaSpec& it) {
    Visit(it.norm, it.gate, it.mixed, it.time_step, it.convolution,
          it.convolution_bias, it.decay_rates, it.skips, it.output_scales,
          it.output);
  }

  void operator()(const CompressorSpec& it) {
    Visit(it.values, it.gates, it.biases, it.norm);
  }
  void operator()(const CompressedAttentionSpec::Indexer& it) {
    Visit(it.query, it.weights, it.keys);
  }
  void operator()(const CompressedAttentionSpec& it) {
    Visit(it.norm, it.query_down, it.query_norm, it.query, it.key, it.key_norm,
          it.sinks, it.compressor, it.indexer, it.output);
    for (const WeightRef& group : it.output_groups) on_matrix(group);
  }

  void operator()(const StreamMixSpec& it) {
    Visit(it.logits, it.biases, it.scales);
  }
  void operator()(const JoinSpec& it) { Visit(it.norm, it.scale, it.streams); }

  void operator()(const ExpertSpec& expert) {
    Visit(expert.gate_bias, expert.up_bias, expert.down_bias);
  }

  void operator()(const FfnSpec& it) {
    Visit(it.norm, it.router, it.choice_bias, it.shared, it.shared_gate,
          it.router_norm, it.shared_norm, it.routed_post_norm,
          it.shared_post_norm, it.expert_scales, it.latent_down, it.latent_up);
    if (it.fixed_choices) on_matrix(*it.fixed_choices);
    for (const ExpertSpec& expert : it.experts) Visit(expert);
    if (!it.shared) return;
    if (it.shared->has_gate()) on_matrix(it.shared->gate);
    on_matrix(it.shared->up);
    on_matrix(it.shared->down);
  }

  WeightVisitor on_matrix;
  WeightVisitor on_table;
};

constexpr auto kSkip = [](const WeightRef&) {};

}  // namespace

void ForEachDenseWeight(const ModelSpec& spec, WeightVisitor on_matrix,
                        WeightVisitor on_table) {
  Walker walker = {on_matrix, on_table};
  if (const auto& it = spec.predictor)
    walker.Visit(it->embedding_norm, it->state_norm, it->projection);
  const bool has_vocabulary =
      !spec.predictor || spec.predictor->owns_vocabulary;
  if (has_vocabulary) on_matrix(spec.embedding);
  for (const LayerSpec& layer : spec.layers) {
    std::visit(walker, layer.mixer);
    walker.Visit(layer.cross_attention, layer.ffn, layer.after_mixer,
                 layer.after_ffn);
  }
  walker.Visit(spec.encoder, spec.final_norm);
  if (spec.head && has_vocabulary) on_matrix(*spec.head);
  walker.Visit(spec.head_bias);
  if (spec.streams) walker.Visit(spec.streams->last);
}

void ForEachMixerMatrix(const LayerSpec& layer, WeightVisitor on_matrix) {
  Walker walker = {on_matrix, kSkip};
  std::visit(walker, layer.mixer);
  walker.Visit(layer.cross_attention);
}

void ForEachFfnMatrix(const LayerSpec& layer, WeightVisitor on_matrix) {
  Walker{on_matrix, kSkip}.Visit(layer.ffn);
}

int64_t Parameters(const ModelSpec& spec) {
  int64_t count = 0;
  const auto add = [&count](const WeightRef& weights) {
    count += int64_t{weights.shape.rows} * weights.shape.cols;
  };
  ForEachDenseWeight(spec, add, add);
  for (const LayerSpec& layer : spec.layers) {
    for (const ExpertSpec& expert : layer.ffn.experts) {
      add(expert.gate);
      add(expert.up);
      add(expert.down);
    }
  }
  return count;
}

}  // namespace amoeba
