#include "model/place_weights.h"

#include <algorithm>
#include <initializer_list>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "model/weight_views.h"

namespace amoeba {
namespace {

// Places the weights whose names share a prefix. Keeps the first error.
class Placer {
 public:
  Placer(TensorTable& tensors, std::string prefix)
      : tensors_(tensors), prefix_(std::move(prefix)) {}

  const absl::Status& status() const { return status_; }

  void Matrix(std::string_view name, WeightRef& weights) {
    Keep(tensors_.Take(FullName(name), weights.shape.rows, weights.shape.cols),
         weights);
  }

  void Vector(std::string_view name, WeightRef& weights) {
    Keep(tensors_.TakeTable(FullName(name), 1, weights.shape.cols), weights);
  }

  void Ffn(std::span<const MoeNames> choices, FfnSpec& ffn) {
    const auto stored =
        std::ranges::find_if(choices, [&](const MoeNames& names) {
          return tensors_.Has(FullName(names.gate)) ||
                 tensors_.Has(FullName(names.up));
        });
    const MoeNames& names = stored != choices.end() ? *stored : choices.front();
    if (ffn.router) Matrix(names.router, ffn.router->weights);
    if (names.gate == names.up) {
      Experts(names.gate, {&ExpertSpec::gate, &ExpertSpec::up}, ffn.experts);
    } else {
      Experts(names.gate, {&ExpertSpec::gate}, ffn.experts);
      Experts(names.up, {&ExpertSpec::up}, ffn.experts);
    }
    Experts(names.down, {&ExpertSpec::down}, ffn.experts);
  }

 private:
  // Cuts the tensor or tensors `name` into `parts`, of one shape, per expert.
  void Experts(std::string_view name,
               std::initializer_list<WeightRef ExpertSpec::*> parts,
               std::vector<ExpertSpec>& experts) {
    const auto count = static_cast<int>(experts.size());
    const int stacked = absl::StrContains(name, '#') ? 1 : count;
    const MatrixShape shape = (experts.front().**parts.begin()).shape;
    const int rows = shape.rows * static_cast<int>(parts.size());
    for (int first = 0; first < count && status_.ok(); first += stacked) {
      const auto stack =
          tensors_.TakeStack(FullName(name, first), stacked, rows, shape.cols);
      status_.Update(stack.status());
      for (int i = 0; i < stacked && stack.ok(); ++i) {
        int row = 0;
        for (const auto part : parts) {
          experts[first + i].*part = SliceRows((*stack)[i], row, shape.rows);
          row += shape.rows;
        }
      }
    }
  }

  std::string FullName(std::string_view name, int expert = 0) const {
    return prefix_ + absl::StrReplaceAll(name, {{"#", absl::StrCat(expert)}});
  }

  void Keep(const absl::StatusOr<WeightRef>& placed, WeightRef& weights) {
    status_.Update(placed.status());
    if (placed.ok()) weights = *placed;
  }

  TensorTable& tensors_;
  std::string prefix_;
  absl::Status status_;
};

absl::Status PlaceLayer(const TensorNames& names, int index,
                        TensorTable& tensors, LayerSpec& layer) {
  Placer place(tensors, absl::StrCat(names.layers, index, "."));
  AttentionSpec& attention = std::get<AttentionSpec>(layer.mixer);
  place.Vector(names.attention_norm, attention.norm.weight);
  place.Matrix(names.query, attention.query.weights);
  place.Matrix(names.key, attention.key.weights);
  place.Matrix(names.value, attention.value.weights);
  place.Matrix(names.output, attention.output.weights);
  if (attention.query_norm) {
    place.Vector(names.query_norm, attention.query_norm->weight);
  }
  if (attention.key_norm)
    place.Vector(names.key_norm, attention.key_norm->weight);
  place.Vector(names.ffn_norm, layer.ffn.norm.weight);
  place.Ffn(layer.ffn.router ? names.routed : std::span(&names.dense, 1),
            layer.ffn);
  return place.status();
}

}  // namespace

absl::Status PlaceWeights(const TensorNames& names, TensorTable& tensors,
                          ModelSpec& spec) {
  spec.files = tensors.files();
  Placer place(tensors, "");
  if (!spec.head && tensors.Has(names.head) && !tensors.Has(names.embedding)) {
    // Some writers keep the other name of a tied pair.
    place.Matrix(names.head, spec.embedding);
  } else {
    if (tensors.Has(names.head)) spec.head = spec.embedding;
    place.Matrix(names.embedding, spec.embedding);
    if (spec.head) place.Matrix(names.head, *spec.head);
  }
  place.Vector(names.final_norm, spec.final_norm.weight);
  ABSL_RETURN_IF_ERROR(place.status());
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    ABSL_RETURN_IF_ERROR(PlaceLayer(names, i, tensors, spec.layers[i]));
  }
  return tensors.CheckNoOverlap();
}

}  // namespace amoeba
