#include "model/spec/division.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "model/spec/dense_visitor.h"
#include "model/spec/page_layout.h"
#include "model/spec/tensor_slices.h"

namespace amoeba {
namespace {

TeamTerms TermsOf(const ModelSpec& whole) {
  const PageLayout layout(whole);
  TeamTerms terms = {.state_pages = layout.state_pages};
  for (const PageLayout::Group& group : layout.groups)
    terms.group_windows.push_back(group.window);
  for (const LayerSpec& layer : whole.layers) {
    const auto* latent = std::get_if<LatentAttentionSpec>(&layer.mixer);
    if (latent != nullptr && !latent->indexer) {
      terms.carried_choices =
          std::max(terms.carried_choices, latent->chosen_keys);
    }
  }
  return terms;
}

void KeepStage(ModelSpec& spec) {
  const ModelPart& part = spec.part;
  for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
    if (!part.Has(layer)) spec.layers[layer] = {};
  }
  const bool embeds = part.Has(0) || part.Has(spec.encoder_layers());
  if (!embeds && (spec.head || !part.is_last_stage())) spec.embedding = {};
  if (!part.is_last_stage()) {
    spec.head.reset();
    spec.head_bias.reset();
    spec.keeps_states = false;
  }
  // For the hot set, which names the experts of these layers.
  absl::StrAppend(&spec.fingerprint, "-layers-", part.first_layer, "-",
                  part.end_layer);
}

}  // namespace

Divisions::Divisions(const ModelSpec& spec)
    : most_ranks_(std::min(spec.hidden, spec.vocab_size)) {
  for (const LayerSpec& layer : spec.layers) {
    int64_t& bytes = layer_bytes_.emplace_back();
    const auto add = [&bytes](const WeightRef& weights) {
      bytes += weights.shape.file_bytes();
    };
    const auto limit = [this](const ExpertSpec& expert) {
      most_ranks_ =
          std::min({most_ranks_, expert.up.shape.rows, expert.down.shape.rows});
    };
    ForEachMixerMatrix(layer, add);
    ForEachFfnMatrix(layer, add);
    if (layer.ffn.shared) limit(*layer.ffn.shared);
    for (const ExpertSpec& expert : layer.ffn.experts) {
      limit(expert);
      add(expert.gate);
      add(expert.up);
      add(expert.down);
    }
  }
  most_ranks_ = std::max(most_ranks_, 1);
  if (layer_bytes_.empty()) return;
  layer_bytes_.front() += spec.embedding.shape.file_bytes();
  layer_bytes_.back() += spec.head.value_or(spec.embedding).shape.file_bytes();
}

absl::Status Divisions::Check(int tensor_size, int stages) const {
  if (tensor_size < 1 || tensor_size > most_ranks_) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--tensor-parallel-size is %d, but this model's narrowest matrices "
        "allow only sizes from 1 to %d.",
        tensor_size, most_ranks_));
  }
  if (stages < 1 || stages > std::ssize(layer_bytes_)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--pipeline-parallel-size is %d, but each stage needs a layer, so this "
        "model allows only sizes from 1 to %d.",
        stages, layer_bytes_.size()));
  }
  return absl::OkStatus();
}

std::vector<ModelPart> Divisions::Parts(
    int tensor_size, std::span<const int64_t> budgets) const {
  const auto stages = static_cast<int>(budgets.size());
  const auto layers = static_cast<int>(layer_bytes_.size());
  const double bytes_per_budget =
      std::reduce(layer_bytes_.begin(), layer_bytes_.end(), 0.0) /
      std::max(1.0, std::reduce(budgets.begin(), budgets.end(), 0.0));
  std::vector<ModelPart> parts;
  double owed = 0;  // Bytes, to the stages so far.
  int end = 0;
  for (int stage = 0; stage < stages; ++stage) {
    const int first = end;
    const int later_stages = stages - 1 - stage;
    owed += static_cast<double>(budgets[stage]) * bytes_per_budget;
    do {
      owed -= static_cast<double>(layer_bytes_[end++]);
    } while (end < layers - later_stages &&
             (later_stages == 0 ||
              2 * owed > static_cast<double>(layer_bytes_[end])));
    for (int rank = 0; rank < tensor_size; ++rank) {
      parts.push_back(
          {tensor_size, rank, stages, stage, first, stages > 1 ? end : 0});
    }
  }
  return parts;
}

absl::Status CheckPart(const ModelSpec& whole, const ModelPart& part) {
  if (part == ModelPart{}) return absl::OkStatus();
  if (absl::Status sizes =
          Divisions(whole).Check(part.tensor_size, part.stages);
      !sizes.ok())
    return sizes;
  const auto layers = static_cast<int>(whole.layers.size());
  const bool has_layers =
      part.stages == 1 ||
      (part.first_layer >= 0 && part.first_layer < part.end_layer &&
       part.end_layer <= layers &&
       (part.first_layer == 0) == (part.stage == 0) &&
       (part.end_layer == layers) == part.is_last_stage());
  if (has_layers && part.stage >= 0 && part.stage < part.stages &&
      part.tensor_rank >= 0 && part.tensor_rank < part.tensor_size)
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      "the coordinator named a part that the model does not have");
}

ModelSpec Divide(const ModelSpec& whole, const ModelPart& part) {
  ModelSpec spec = whole;
  if (part.team_size() == 1) return spec;
  spec.part = part;
  spec.team = TermsOf(whole);
  if (part.stages > 1) KeepStage(spec);
  if (part.tensor_size > 1) KeepTensorSlices(spec);
  return spec;
}

std::string Describe(const ModelPart& part) {
  std::vector<std::string> words;
  if (part.stages > 1) {
    words.push_back(
        absl::StrCat("layers ", part.first_layer, " to ", part.end_layer - 1));
  }
  if (part.tensor_size > 1) {
    words.push_back(absl::StrCat("tensor rank ", part.tensor_rank, " of ",
                                 part.tensor_size));
  }
  return absl::StrJoin(words, ", ");
}

}  // namespace amoeba
