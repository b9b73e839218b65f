#include "model/spec/tensor_slices.h"

#include <algorithm>
#include <optional>
#include <variant>
#include <vector>

#include "model/spec/weight_views.h"

namespace amoeba {
namespace {

class Slicer {
 public:
  explicit Slicer(const ModelPart& part) : part_(part) {}

  void operator()(AttentionSpec& it) const {
    if (it.indexer) Gather(it.indexer->query, it.indexer->key);
    // An indexer chooses for groups of heads of its own.
    if (it.indexer || !HeadsDivide(it))
      return Gather(it.query, it.key, it.value, it.output);

    const int group = it.heads / it.kv_heads;
    const Split heads = {it.heads, it.kv_heads >= ranks() ? group : 1};
    const Run own = RunOf(heads);
    const Run kv = {own.first / group, CeilDiv(own.count, group)};
    const int value_dim = it.value_dim();
    const auto keep_heads = [&](LinearSpec& linear, Run run, int width,
                                const std::optional<NormSpec>& norm) {
      if (norm && norm->weight.shape.cols > it.head_dim) return Gather(linear);
      Keep(linear, run.Times(width));
    };
    keep_heads(it.query, own, (it.gated ? 2 : 1) * it.head_dim, it.query_norm);
    keep_heads(it.key, kv, it.head_dim, it.key_norm);
    if (!it.values_are_keys()) Keep(it.value, kv.Times(value_dim));
    if (it.head_gate) Keep(*it.head_gate, own);
    if (it.sinks) it.sinks->skipped = own.first;
    if (auto& bias = it.position_bias) {
      bias->table =
          Transpose(SliceRows(Transpose(bias->table), own.first, own.count));
    }
    GatherHeads(it.output, heads, value_dim);
    it.first_head = own.first;
    it.heads = own.count;
    it.first_kv_head = kv.first;
    it.kv_heads = kv.count;
  }

  // All heads share the latent vectors, so every rank stores them.
  void operator()(LatentAttentionSpec& it) const {
    if (it.query_down) Gather(*it.query_down);
    if (it.indexer) Gather(it.indexer->query, it.indexer->key);
    Gather(it.latent, it.rope_key);
    if (it.heads() < ranks()) return Gather(it.query, it.output);
    const Split heads = {it.heads()};
    Keep(it.query, RunOf(heads).Times(it.query.outputs() / heads.total));
    GatherHeads(it.output, heads, it.value_heads[0].shape.rows);
    Keep(it.key_heads, RunOf(heads));
    Keep(it.value_heads, RunOf(heads));
  }

  void operator()(CompressedAttentionSpec& it) const {
    Gather(it.query_down, it.key);
    if (it.compressor) Gather(it.compressor->values, it.compressor->gates);
    if (auto& index = it.indexer)
      Gather(index->query, index->keys.values, index->keys.gates);
    const Split groups = {static_cast<int>(it.output_groups.size())};
    if (groups.total < ranks()) return Gather(it.query, it.output);
    const Run heads = RunOf(groups).Times(it.heads / groups.total);
    Keep(it.query, heads.Times(it.head_dim()));
    it.sinks.skipped = heads.first;
    it.heads = heads.count;
    GatherHeads(it.output, groups, it.output_groups[0].shape.rows);
    Keep(it.output_groups, RunOf(groups));
  }

  // Every rank keeps the whole of a recurrent state.
  void operator()(DeltaNetSpec& it) const {
    Gather(it.mixed, it.gate, it.output);
  }
  void operator()(MambaSpec& it) const { Gather(it.mixed, it.gate, it.output); }
  void operator()(KimiDeltaSpec& it) const {
    for (LinearSpec& projection : it.projections) Gather(projection);
    Gather(it.output);
  }

  void operator()(FfnSpec& it) const {
    for (ExpertSpec& expert : it.experts) (*this)(expert);
    if (it.shared) (*this)(*it.shared);
    if (it.latent_down) Gather(*it.latent_down, *it.latent_up);
  }

  void operator()(ExpertSpec& it) const {
    KeepRows(it.gate, it.gate_bias);
    KeepRows(it.up, it.up_bias);
    KeepRows(it.down, it.down_bias);
  }

  void KeepRows(WeightRef& weights, std::optional<WeightRef>& bias) const {
    if (weights.shape.rows == 0) return;
    Keep(weights, bias, RunOf(part_.OfRows(weights.shape.rows)));
  }

 private:
  struct Run {
    Run Times(int width) const { return {first * width, count * width}; }

    int first;
    int count;
  };

  int ranks() const { return part_.tensor_size; }
  Run RunOf(const Split& split) const {
    return {part_.First(split), part_.Count(split)};
  }

  // Each rank gets whole KV heads, or some of the queries of a single one.
  bool HeadsDivide(const AttentionSpec& it) const {
    return it.heads >= ranks() &&
           (it.kv_heads >= ranks() || ranks() % it.kv_heads == 0);
  }

  static void Keep(WeightRef& weights, std::optional<WeightRef>& bias,
                   Run rows) {
    weights = SliceRows(weights, rows.first, rows.count);
    if (bias) bias->skipped = rows.first;
  }
  static void Keep(LinearSpec& linear, Run rows) {
    Keep(linear.weights, linear.bias, rows);
  }
  static void Keep(std::vector<WeightRef>& matrices, Run run) {
    matrices.resize(run.first + run.count);
    matrices.erase(matrices.begin(), matrices.begin() + run.first);
  }

  void Gather(LinearSpec& linear) const {
    if (linear.outputs() < ranks()) return;
    linear.gathered_outputs = linear.outputs();
    KeepRows(linear.weights, linear.bias);
  }
  template <typename... Others>
  void Gather(LinearSpec& first, LinearSpec& second, Others&... others) const {
    Gather(first);
    Gather(second, others...);
  }

  void GatherHeads(LinearSpec& output, const Split& heads, int width) const {
    output.gathered_inputs = {heads.total * width, heads.unit * width};
    Gather(output);
  }

  const ModelPart& part_;
};

}  // namespace

void KeepTensorSlices(ModelSpec& spec) {
  const Slicer slice(spec.part);
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    if (!spec.part.Has(i)) continue;
    LayerSpec& layer = spec.layers[i];
    std::visit(slice, layer.mixer);
    if (layer.cross_attention) slice(*layer.cross_attention);
    slice(layer.ffn);
  }
  std::optional<WeightRef> no_bias;
  slice.KeepRows(spec.embedding, spec.head ? no_bias : spec.head_bias);
  if (spec.head) slice.KeepRows(*spec.head, spec.head_bias);
}

}  // namespace amoeba
