#include "model/checkpoint/store_layout.h"

#include <set>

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

void Shrink(MatrixShape& shape, WeightType type) {
  const MatrixShape smaller = {type, shape.rows, shape.cols};
  if (shape.cols % FormatOf(type).values == 0 &&
      smaller.row_bytes() < shape.row_bytes()) {
    shape = smaller;
  }
}

// Every token passes through the weights outside the experts, so they keep 8
// bits. Routers keep all of theirs, since rounding would change their choices.
void Quantize(ModelSpec& spec, int bits) {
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
        Shrink(Changeable(matrix).shape, WeightType::kQ8_0);
      },
      [](const WeightRef& /*table*/) {});
  ForEachExpertMatrix(spec, [&](const WeightRef& matrix) {
    Shrink(Changeable(matrix).shape,
           bits == 4 ? WeightType::kQ4_0 : WeightType::kQ8_0);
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

ModelSpec LayOutStore(ModelSpec source, int bits,
                      const std::filesystem::path& folder) {
  if (bits != 0) Quantize(source, bits);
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
