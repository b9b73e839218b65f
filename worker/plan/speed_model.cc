#include "worker/plan/speed_model.h"

#include <algorithm>
#include <cmath>
#include <variant>

#include "model/spec/dense_visitor.h"

namespace amoeba {
namespace {

// The coordinator's part of a step: gRPC both ways, and scheduling.
constexpr double kControlSeconds = 500e-6;
// Workers trade expert ids, rows and results in each layer.
constexpr double kExchangeSeconds = 3 * 50e-6;

double Seconds(double bytes, double multiply_adds, const OpRate& rate) {
  return std::max(bytes / rate.bytes, multiply_adds / rate.multiply_adds);
}

double Transfer(double bytes, double rate) {
  return rate > 0 ? bytes / rate : 0;
}

// The mean of the keys that causal queries at `rows` positions from `first`
// see.
double MeanKeys(int first, int rows, int window) {
  double sum = 0;
  for (int keys = first + 1; keys <= first + rows; ++keys) {
    sum += window > 0 ? std::min(keys, window) : keys;
  }
  return sum / rows;
}

double StateValues(const LayerSpec& layer) {
  if (const auto* it = std::get_if<DeltaNetSpec>(&layer.mixer))
    return 1.0 * it->value_heads * it->key_dim * it->value_dim;
  if (const auto* it = std::get_if<KimiDeltaSpec>(&layer.mixer))
    return 1.0 * it->heads * it->head_dim * it->head_dim;
  if (const auto* it = std::get_if<MambaSpec>(&layer.mixer))
    return 1.0 * it->heads * it->key_dim * it->value_dim;
  return 0;
}

// Adds up the work of one step on the workers that others wait for.
class Step {
 public:
  Step(const ModelSpec& spec, const Rates& rates, const Deployment& deployment,
       double hit_rate)
      : spec_(spec),
        rates_(rates),
        deployment_(deployment),
        hit_rate_(hit_rate) {}

  void Encode(int rows) {
    for (int i = 0; i < std::ssize(spec_.layers); ++i) {
      const LayerSpec& layer = spec_.layers[i];
      if (i < spec_.encoder_layers()) {
        Mix(layer, rows, rows);
        Ffn(layer, rows);
      } else {
        Multiply(layer.cross_attention->key.weights, rows);
        Multiply(layer.cross_attention->value.weights, rows);
      }
    }
  }

  // `samples` is whether the last row needs logits.
  void Decode(int first, int rows, int source_tokens, bool samples) {
    for (int i = spec_.encoder_layers(); i < std::ssize(spec_.layers); ++i) {
      const LayerSpec& layer = spec_.layers[i];
      Mix(layer, rows,
          MeanKeys(first, rows, AttentionShape(layer).window) + source_tokens);
      if (i + 1 < std::ssize(spec_.layers)) Ffn(layer, rows);
    }
    if (!samples) return;
    Ffn(spec_.layers.back(), 1);
    Multiply(spec_.head ? *spec_.head : spec_.embedding, 1);
  }

  // With `overlap`, experts are read and copied while others compute.
  void AddTo(Times& times, bool overlap) const {
    // A larger tier behind the one that computes holds a share of the rest.
    const double from_disk = deployment_.in_memory < 1
                                 ? all_missed_ * (1 - deployment_.in_memory) /
                                       (1 - deployment_.cached)
                                 : 0;
    const double disk =
        Transfer(from_disk, overlap ? rates_.disk : rates_.disk_in_bursts);
    const double pcie = Transfer(most_missed_, rates_.pcie);
    const double compute =
        compute_ + (overlap ? Transfer(from_disk, rates_.reading) : 0);
    times.compute += compute;
    times.disk += disk;
    times.pcie += pcie;
    times.network += network_;
    // Without overlap, only the missed experts run while others arrive.
    const double hidden = overlap ? compute : missed_compute_;
    times.total += network_ + compute - hidden + std::max({hidden, disk, pcie});
  }

 private:
  void Multiply(const WeightRef& weights, double rows, double times = 1) {
    const MatrixShape& shape = weights.shape;
    if (shape.rows == 0) return;
    compute_ += times * Seconds(static_cast<double>(shape.file_bytes()),
                                rows * shape.rows * shape.cols,
                                rates_.products.at(shape.type));
  }

  void Mix(const LayerSpec& layer, int rows, double keys) {
    const auto& cross = layer.cross_attention;
    ForEachMixerMatrix(layer, [&](const WeightRef& weights) {
      const bool of_source = cross && (&weights == &cross->key.weights ||
                                       &weights == &cross->value.weights);
      if (!of_source) Multiply(weights, rows);
    });
    // Each row decays a state, probes it, updates it and reads it.
    const double state = StateValues(layer);
    const AttentionShape shape(layer);
    const double indexed = keys / shape.rate;
    keys = shape.KeysRead(keys);
    compute_ += Seconds(sizeof(float) * state + keys * shape.bytes() +
                            indexed * 2 * shape.index_dim,
                        rows * (4 * state + keys * shape.multiply_adds() +
                                indexed * shape.index_heads * shape.index_dim),
                        rates_.attention);
  }

  void Ffn(const LayerSpec& layer, int rows) {
    ForEachFfnMatrix(
        layer, [&](const WeightRef& weights) { Multiply(weights, rows); });
    const FfnSpec& ffn = layer.ffn;
    if (ffn.experts.empty()) return;
    const double used = ExpertsInUse(ffn, rows);
    const double workers = deployment_.workers;
    const double remote = 1 - 1 / workers;
    // The largest of several counts exceeds their mean by about sqrt(2 ln n)
    // standard deviations.
    const double mean = used / workers;
    const double variance =
        mean * remote * (1 - used / static_cast<double>(ffn.experts.size()));
    const double busiest = std::clamp(
        mean + std::sqrt(2 * std::log(workers) * variance), 1.0, used);
    const ExpertSpec& expert = ffn.experts.front();
    const double before = compute_;
    for (const WeightRef* weights : {&expert.gate, &expert.up, &expert.down}) {
      Multiply(*weights, 1.0 * rows * ffn.experts_per_token / used, busiest);
      const double missed =
          (1 - hit_rate_) * static_cast<double>(weights->shape.file_bytes());
      all_missed_ += used * missed;
      most_missed_ += busiest * missed;
    }
    missed_compute_ += (1 - hit_rate_) * (compute_ - before);
    if (deployment_.workers == 1) return;
    // A row goes once to each other worker, and returns once from each expert.
    const double results = ffn.experts_per_token * remote;
    const double vectors = rows * (results + std::min(results, workers - 1));
    network_ +=
        kExchangeSeconds +
        Transfer(vectors * sizeof(float) * spec_.hidden, rates_.network);
  }

  const ModelSpec& spec_;
  const Rates& rates_;
  const Deployment& deployment_;
  const double hit_rate_;
  double compute_ = kControlSeconds;
  double missed_compute_ = 0;  // A part of that.
  double network_ = 0;
  // Bytes of experts: over all workers, and on the busiest of each layer.
  double all_missed_ = 0;
  double most_missed_ = 0;
};

}  // namespace

double ExpertsInUse(const FfnSpec& ffn, int rows) {
  const auto experts = static_cast<double>(ffn.experts.size());
  const double chosen = ffn.experts_per_token;
  return std::max(chosen, experts * (1 - std::pow(1 - chosen / experts, rows)));
}

AttentionShape::AttentionShape(const LayerSpec& layer) {
  if (const auto* plain = std::get_if<AttentionSpec>(&layer.mixer)) {
    heads = plain->heads;
    kv_heads = plain->kv_heads;
    head_dim = plain->head_dim;
    window = plain->window;
    if (const auto& index = plain->indexer) {
      chosen = index->chosen * index->block;
      index_heads = index->heads();
      index_dim = index->key.outputs();
    }
  } else if (const auto* it = std::get_if<LatentAttentionSpec>(&layer.mixer)) {
    heads = it->heads();
    kv_heads = 1;
    head_dim = it->key_dim();
    latent_dim = it->latent.outputs();
    chosen = it->chosen_keys;
    if (it->indexer) {
      index_heads = it->indexer->weights.outputs();
      index_dim = it->indexer->key.outputs();
    }
  } else if (const auto* pooled =
                 std::get_if<CompressedAttentionSpec>(&layer.mixer)) {
    heads = pooled->heads;
    kv_heads = 1;
    head_dim = latent_dim = pooled->head_dim();
    (pooled->compressor ? recent : window) = pooled->window;
    if (pooled->compressor) rate = pooled->compressor->rate();
    if (const auto& index = pooled->indexer) {
      chosen = index->chosen;
      index_heads = index->weights.outputs();
      index_dim = index->keys.width();
    }
  }
}

double AttentionShape::KeysRead(double positions) const {
  const double keys = positions / rate;
  return std::min<double>(positions, recent) +
         (chosen > 0 ? std::min<double>(keys, chosen) : keys);
}

double AttentionShape::bytes() const {
  return static_cast<double>(latent_dim > 0 ? KeyPageBytes(kv_heads, head_dim)
                                            : KvPageBytes(kv_heads, head_dim)) /
         kPageTokens;
}

double AttentionShape::multiply_adds() const {
  return 1.0 * heads * (head_dim + (latent_dim > 0 ? latent_dim : head_dim));
}

Times PrefillTimes(const ModelSpec& spec, const Rates& rates,
                   const Deployment& deployment, int prompt_tokens) {
  Times times;
  // A long step uses nearly every expert, so it hits whatever is cached.
  if (spec.encoder) {
    Step step(spec, rates, deployment, deployment.cached);
    step.Encode(prompt_tokens);
    step.Decode(0, 1, prompt_tokens, /*samples=*/true);
    step.AddTo(times, /*overlap=*/true);
    return times;
  }
  for (int first = 0; first < prompt_tokens; first += deployment.step_tokens) {
    const int rows = std::min(deployment.step_tokens, prompt_tokens - first);
    Step step(spec, rates, deployment, deployment.cached);
    step.Decode(first, rows, 0, first + rows == prompt_tokens);
    step.AddTo(times, /*overlap=*/true);
  }
  return times;
}

Times DecodeTimes(const ModelSpec& spec, const Rates& rates,
                  const Deployment& deployment, int prompt_tokens,
                  int new_tokens) {
  const int source_tokens = spec.encoder ? prompt_tokens : 0;
  Step step(spec, rates, deployment, deployment.hit_rate);
  step.Decode(prompt_tokens - source_tokens + new_tokens / 2, 1, source_tokens,
              /*samples=*/true);
  Times times;
  step.AddTo(times, /*overlap=*/false);
  return times;
}

}  // namespace amoeba
