#include "model/families/common/predictor.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "model/families/common/parts.h"

namespace amoeba {
namespace {

// Whether it attends, and needs no earlier layer's choice of keys.
bool AttendsByItself(const LayerSpec& layer) {
  const auto* latent = std::get_if<LatentAttentionSpec>(&layer.mixer);
  return latent != nullptr ? latent->chosen_keys == 0 || latent->indexer
                           : std::holds_alternative<AttentionSpec>(layer.mixer);
}

}  // namespace

LayerSpec* OutlinePredictor(const Placer& place, const PredictorNames& names,
                            bool usual_names, ModelSpec& spec) {
  const auto last_first = std::views::reverse(spec.layers);
  const auto like = std::ranges::find_if(last_first, AttendsByItself);
  if (!usual_names || like == last_first.end()) {
    place.Fail(absl::UnimplementedError(
        absl::StrCat("the MTP layers of ", spec.family, " are not supported")));
    return nullptr;
  }
  if (!place.Has(absl::StrCat(names.projection, ".weight"))) {
    place.Fail(absl::NotFoundError("the checkpoint has no MTP layer"));
    return nullptr;
  }
  LayerSpec layer = {.mixer = like->mixer, .ffn = spec.layers.back().ffn};
  spec.layers = {std::move(layer)};
  spec.head_bias.reset();
  // Its norms are stored in the form of the model's last.
  PredictorSpec& predictor = spec.predictor.emplace(
      spec.final_norm, spec.final_norm, Linear(spec.hidden, 2 * spec.hidden));
  place.Norm(names.embedding_norm, predictor.embedding_norm);
  place.Norm(names.state_norm, predictor.state_norm);
  place.Linear(names.projection, predictor.projection);
  place.Norm(names.final_norm, spec.final_norm);
  return &spec.layers.front();
}

}  // namespace amoeba
