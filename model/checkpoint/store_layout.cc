#include "model/checkpoint/store_layout.h"

#include <algorithm>
#include <array>
#include <set>
#include <variant>

#include "absl/strings/str_cat.h"
#include "base/round.h"
#include "model/spec/dense_visitor.h"

namespace amoeba {
namespace {

// Direct reads then need no byte of a neighbour.
constexpr int64_t kAlignment = 4096;

void ForEachExpertMatrix(const ModelSpec& spec, WeightVisitor visit) {
  for (const LayerSpec& layer : spec.layers) {
    for (const ExpertSpec& expert : layer.ffn.experts) {
      if (expert.has_gate()) visit(expert.gate);
      visit(expert.up);
      visit(expert.down);
    }
  }
}

// The visitors give only constant references, even into a spec that is not.
WeightRef& Changeable(const WeightRef& weights) {
  return const_cast<WeightRef&>(weights);
}

// The second type is for rows that are no whole blocks of the first.
using Types = std::array<WeightType, 2>;

Types TypesOf(int bits, int version) {
  using enum WeightType;
  const WeightType plain = bits <= 4 ? kQ4_0 : kQ8_0;
  constexpr std::array kFitted = {kQ2_K, kIQ3_XXS, kQ4_K, kQ5_K, kQ6_K};
  return {version >= 2 && IsFitted(bits) ? kFitted.at(bits - 2) : plain, plain};
}

void Shrink(MatrixShape& shape, const Types& types) {
  const auto type = std::ranges::find_if(types, [&](WeightType it) {
    return shape.cols % FormatOf(it).values == 0;
  });
  if (type == types.end()) return;
  const MatrixShape smaller = {*type, shape.rows, shape.cols};
  if (smaller.row_bytes() < shape.row_bytes()) shape = smaller;
}

// Every token passes through the weights outside the experts, so they keep more
// bits. Routers keep all of theirs, since rounding would change their choices.
void Quantize(ModelSpec& spec, int bits, int version) {
  const Types dense = {bits < 4 ? WeightType::kQ4_K : WeightType::kQ8_0,
                       WeightType::kQ8_0};
  std::set<const WeightRef*> routers;
  for (const LayerSpec& layer : spec.layers) {
    if (layer.ffn.router) routers.insert(&layer.ffn.router->weights);
    if (layer.ffn.fixed_choices) routers.insert(&*layer.ffn.fixed_choices);
    if (layer.ffn.shared_gate) routers.insert(&layer.ffn.shared_gate->weights);
  }
  ForEachDenseWeight(
      spec,
      [&](const WeightRef& matrix) {
        if (routers.contains(&matrix)) return;
        Shrink(Changeable(matrix).shape, dense);
      },
      [](const WeightRef& /*table*/) {});
  for (LayerSpec& layer : spec.layers) {
    auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
    if (version < 3 || attention == nullptr) continue;
    for (LinearSpec* linear :
         {&attention->query, &attention->key, &attention->output})
      Shrink(linear->weights.shape, {WeightType::kIQ3_XXS, WeightType::kQ8_0});
  }
  ForEachExpertMatrix(spec, [&](const WeightRef& matrix) {
    Shrink(Changeable(matrix).shape, TypesOf(bits, version));
  });
}

int64_t EndOf(const WeightRef& weights) {
  return RoundUp(weights.offset + weights.shape.file_bytes(), kAlignment);
}

}  // namespace

std::string StoreName(const std::string& source_fingerprint, int bits) {
  return bits == 0 ? source_fingerprint
                   : absl::StrCat(source_fingerprint, "-q", bits);
}

std::vector<const WeightRef*> WeightsInOrder(const ModelSpec& spec) {
  std::vector<const WeightRef*> all;
  const auto add = [&](const WeightRef& weights) { all.push_back(&weights); };
  ForEachDenseWeight(spec, add, add);
  ForEachExpertMatrix(spec, add);
  return all;
}

ModelSpec LayOutStore(ModelSpec source, int bits, int version,
                      const std::filesystem::path& folder) {
  if (bits != 0) Quantize(source, bits, version);
  int64_t offset = 0;
  for (const WeightRef* weights : WeightsInOrder(source)) {
    Changeable(*weights) = {.offset = offset,
                            .shape = weights->shape,
                            .transform = weights->transform};
    offset = EndOf(*weights);
  }
  source.files = {folder / kStoreWeights};
  source.fingerprint = StoreName(source.fingerprint, bits);
  return source;
}

int64_t StoredBytes(const ModelSpec& stored) {
  return EndOf(*WeightsInOrder(stored).back());
}

}  // namespace amoeba
