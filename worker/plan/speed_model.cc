#include "worker/plan/speed_model.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>
#include <variant>

#include "model/spec/dense_visitor.h"

namespace amoeba {
namespace {

// The coordinator's part of a step: gRPC both ways, and scheduling.
constexpr double kControlSeconds = 500e-6;
// What an exchange takes besides its bytes and any link's latency. Tensor ranks
// arrive together, while those that share experts have mostly gone to sleep.
constexpr double kExchangeSeconds = 50e-6;
constexpr double kGatherSeconds = 15e-6;
// As the scheduler cuts a prompt for a pipeline.
constexpr int kLeastPipelinedRows = 128;

double Seconds(double bytes, double multiply_adds, const OpRate& rate) {
  return std::max(bytes / rate.bytes, multiply_adds / rate.multiply_adds);
}

// Of `values` inputs of `weights` on their way to another worker.
double InputBytes(double values, const WeightRef& weights) {
  const int block = Int8BlockValues(weights.shape.type);
  return values * (block > 0 ? 1 + 4.0 / block : 4);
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
       double hit_rate, int streams = 1)
      : spec_(spec),
        rates_(rates),
        deployment_(deployment),
        hit_rate_(hit_rate),
        ranks_(deployment.tensor_size),
        shards_(ranks_ * deployment.stages > 1 ? 1 : deployment.workers),
        streams_(streams),
        own_streams_(std::ceil(1.0 * streams / shards_)) {}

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
    const double residual_bytes = 4 * streams_ * rows * spec_.hidden;
    Gather(residual_bytes);  // Of the embeddings.
    network_ += (deployment_.stages - 1) * Exchange(residual_bytes);
    network_ += 2 * rates_.latency;  // The plan, and the result.
    if (!samples) return;
    Ffn(spec_.layers.back(), 1);
    Multiply(spec_.head ? *spec_.head : spec_.embedding, own_streams_);
    Gather(4 * streams_ * spec_.vocab_size);
  }

  // With `overlap`, experts are read and copied while others compute.
  // It counts for the `share` of it that no other step's time covers.
  void AddTo(Times& times, bool overlap, double share = 1) const {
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
    times.compute += share * compute;
    times.disk += disk;
    times.pcie += share * pcie;
    times.network += share * network_;
    // Without overlap, only the missed experts run while others arrive.
    const double hidden = overlap ? compute : missed_compute_;
    times.total += share * (network_ + compute - hidden) +
                   std::max({share * hidden, disk, share * pcie});
  }

 private:
  double Exchange(double bytes) const {
    return kExchangeSeconds + rates_.latency + Transfer(bytes, rates_.network);
  }

  // Of `bytes` in all, among tensor ranks.
  void Gather(double bytes) {
    if (ranks_ == 1) return;
    network_ += kGatherSeconds + rates_.latency +
                Transfer(bytes * (1 - 1 / ranks_), rates_.network);
  }

  void Multiply(const WeightRef& weights, double rows, double times = 1) {
    const MatrixShape& shape = weights.shape;
    if (shape.rows == 0) return;
    compute_ +=
        times / ranks_ *
        Seconds(static_cast<double>(shape.file_bytes()),
                rows * shape.rows * shape.cols, rates_.products.at(shape.type));
  }

  void Mix(const LayerSpec& layer, int rows, double keys) {
    const auto& cross = layer.cross_attention;
    ForEachMixerMatrix(layer, [&](const WeightRef& weights) {
      const bool of_source = cross && (&weights == &cross->key.weights ||
                                       &weights == &cross->value.weights);
      if (!of_source) Multiply(weights, own_streams_ * rows);
    });
    // Each row decays a state, probes it, updates it and reads it.
    const double state = StateValues(layer);
    const AttentionShape shape(layer);
    const double indexed = keys / shape.rate;
    keys = shape.KeysRead(keys);
    // Recurrent states are not divided.
    compute_ += own_streams_ / (state > 0 ? 1 : ranks_) *
                Seconds(sizeof(float) * state + keys * shape.bytes() +
                            indexed * 2 * shape.index_dim,
                        rows * (4 * state + keys * shape.multiply_adds() +
                                indexed * shape.index_heads * shape.index_dim),
                        rates_.attention);
    const auto [inputs, output] = std::visit(
        [](const auto& mixer) {
          return std::pair(mixer.output.weights.shape.cols,
                           &mixer.output.weights);
        },
        layer.mixer);
    const double all_rows = streams_ * rows;
    if (!std::holds_alternative<AttentionSpec>(layer.mixer))
      Gather(4 * all_rows * (state > 0 ? 3 * inputs : spec_.hidden / 2));
    if (state == 0) Gather(InputBytes(all_rows * inputs, *output));
    Gather(4 * all_rows * spec_.hidden);
  }

  void GatherFfn(const ExpertSpec& expert, double rows, int chosen) {
    Gather(InputBytes(rows * chosen * expert.down.shape.cols, expert.down));
    Gather(4 * rows * expert.down.shape.rows);
  }

  void Ffn(const LayerSpec& layer, int stream_rows) {
    const double own_rows = own_streams_ * stream_rows;
    const auto rows = static_cast<int>(streams_) * stream_rows;
    ForEachFfnMatrix(
        layer, [&](const WeightRef& weights) { Multiply(weights, own_rows); });
    const FfnSpec& ffn = layer.ffn;
    if (ffn.shared) GatherFfn(*ffn.shared, rows, 1);
    if (ffn.experts.empty()) return;
    GatherFfn(ffn.experts.front(), rows, ffn.experts_per_token);
    const double used = ExpertsInUse(ffn, rows);
    const double workers = shards_;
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
      most_missed_ += busiest * missed / ranks_;
    }
    missed_compute_ += (1 - hit_rate_) * (compute_ - before);
    if (shards_ == 1) return;
    // A row goes once to each other worker, and returns once from each expert.
    const double results = ffn.experts_per_token * remote;
    const double values = own_rows * spec_.hidden;
    network_ += Exchange(0) +  // Of the experts' ids.
                Exchange(InputBytes(std::min(results, workers - 1) * values,
                                    expert.up)) +
                Exchange(4 * results * values);
  }

  const ModelSpec& spec_;
  const Rates& rates_;
  const Deployment& deployment_;
  const double hit_rate_;
  const double ranks_;  // That share each matrix.
  const int shards_;    // The workers that share the experts.
  const double streams_;
  const double own_streams_;  // Whose home is the busiest of those.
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
  // A pipeline's stages work on consecutive chunks, but for a recurrent model.
  const int stages =
      std::ranges::max(std::views::transform(spec.layers, StateValues)) > 0
          ? 1
          : deployment.stages;
  const int most_rows = stages == 1 || deployment.in_memory < 1
                            ? deployment.step_tokens
                            : std::min(deployment.step_tokens,
                                       std::max(kLeastPipelinedRows,
                                                prompt_tokens / (2 * stages)));
  for (int first = 0; first < prompt_tokens; first += most_rows) {
    const int rows = std::min(most_rows, prompt_tokens - first);
    Step step(spec, rates, deployment, deployment.cached);
    step.Decode(first, rows, 0, first + rows == prompt_tokens);
    step.AddTo(times, /*overlap=*/true, first == 0 ? 1 : 1.0 / stages);
  }
  return times;
}

Times DecodeTimes(const ModelSpec& spec, const Rates& rates,
                  const Deployment& deployment, int prompt_tokens,
                  int new_tokens, int streams) {
  const int source_tokens = spec.encoder ? prompt_tokens : 0;
  // The other streams' steps are in the other stages meanwhile.
  Step step(spec, rates, deployment, deployment.hit_rate,
            CeilDiv(streams, deployment.stages));
  step.Decode(prompt_tokens - source_tokens + new_tokens / 2, 1, source_tokens,
              /*samples=*/true);
  Times times;
  step.AddTo(times, /*overlap=*/false);
  return times;
}

}  // namespace amoeba
