#include "worker/layers/device_routing.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "cache/policy/expert_sizes.h"
#include "worker/activations.h"

namespace amoeba {
namespace {

// So many rows always pay, since they read an expert from the device's cache.
constexpr int kFewRows = 4;

int MostRows(const ModelSpec& spec) {
  int rows = Activations::kLogitRows;
  for (const LayerSpec& layer :
       std::span(spec.layers).subspan(spec.encoder_layers())) {
    const std::vector<ExpertSpec>& experts = layer.ffn.experts;
    if (experts.empty()) continue;
    const auto is_like_first = [&](const ExpertSpec& it) {
      return it.gate.shape == experts[0].gate.shape &&
             it.up.shape == experts[0].up.shape &&
             it.down.shape == experts[0].down.shape;
    };
    if (!std::ranges::all_of(experts, is_like_first)) return 0;
    // With more, several rows would commonly choose one expert.
    const int spread =
        static_cast<int>(experts.size()) / layer.ffn.experts_per_token;
    rows = std::min(rows, std::max(spread, kFewRows));
  }
  return rows;
}

}  // namespace

DeviceRouting::Tables::Tables(const ModelSpec& spec, Arena& arena) {
  int chosen = 0;
  bool biased = false;
  for (const LayerSpec& layer : spec.layers) {
    chosen = std::max(chosen, layer.ffn.experts_per_token);
    biased |= std::ranges::any_of(layer.ffn.experts, [](const ExpertSpec& it) {
      return it.gate_bias || it.up_bias || it.down_bias;
    });
  }
  const auto layers = static_cast<int>(spec.layers.size());
  choices = arena.Take<int32_t>(layers, MostRows(spec) * chosen);
  slots = arena.Take<int32_t>(layers, MostExperts(spec));
  biases = arena.Take<ExpertBiases>(layers, biased ? slots.cols : 0);
}

int64_t DeviceRouting::DeviceBytes(const ModelSpec& spec) {
  Arena counter;
  const Tables tables(spec, counter);
  return counter.used();
}

absl::StatusOr<std::unique_ptr<DeviceRouting>> DeviceRouting::Create(
    const ModelSpec& spec, const DenseWeights& weights, DeviceCache& cache,
    Backend& device, Stream& stream) {
  ABSL_ASSIGN_OR_RETURN(Buffer memory, device.Allocate(DeviceBytes(spec)));
  Arena arena(memory.get());
  const Tables tables(spec, arena);
  for (int layer = 0; tables.biases.cols > 0 && layer < tables.biases.rows;
       ++layer) {
    std::vector<ExpertBiases> biases;
    for (const ExpertSpec& expert : spec.layers[layer].ffn.experts)
      biases.push_back(weights.biases(expert));
    stream.Upload(std::as_bytes(std::span(biases)), tables.biases.Row(layer));
  }
  ABSL_RETURN_IF_ERROR(stream.Synchronize());
  return absl::WrapUnique(
      new DeviceRouting(spec, cache, stream, std::move(memory), tables));
}

DeviceRouting::DeviceRouting(const ModelSpec& spec, DeviceCache& cache,
                             Stream& stream, Buffer memory,
                             const Tables& tables)
    : spec_(spec),
      cache_(cache),
      stream_(stream),
      memory_(std::move(memory)),
      tables_(tables),
      most_rows_(MostRows(spec)),
      sent_slots_(spec.layers.size()) {}

Tensor<int32_t> DeviceRouting::Choices(int layer, int rows) const {
  return tables_.choices.Rows(layer, 1).As(
      rows, spec_.layers[layer].ffn.experts_per_token);
}

ExpertBank DeviceRouting::Bank(int layer) {
  host_.resize(spec_.layers[layer].ffn.experts.size());
  ExpertBank bank = cache_.Locate(layer, host_);
  if (host_ != sent_slots_[layer]) {
    stream_.Upload(std::as_bytes(std::span(host_)), tables_.slots.Row(layer));
    sent_slots_[layer] = host_;
  }
  bank.slots = tables_.slots.Row(layer);
  if (tables_.biases.cols > 0) bank.biases = tables_.biases.Row(layer);
  return bank;
}

absl::Status DeviceRouting::Review(int rows, Note note) {
  host_.resize(tables_.choices.size());
  stream_.Download(tables_.choices.data,
                   std::as_writable_bytes(std::span(host_)));
  ABSL_RETURN_IF_ERROR(stream_.Synchronize());
  int64_t hits = 0;
  for (int layer = spec_.encoder_layers(); layer < tables_.choices.rows;
       ++layer) {
    if (spec_.layers[layer].ffn.experts.empty()) continue;
    const Tensor<int32_t> choices = Choices(layer, rows);
    hits +=
        note(layer, std::span(host_).subspan(
                        choices.data - tables_.choices.data, choices.size()));
  }
  cache_.CountHits(hits);
  return absl::OkStatus();
}

}  // namespace amoeba
