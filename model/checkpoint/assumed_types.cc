#include "model/checkpoint/assumed_types.h"

#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "model/checkpoint/hf_checkpoint.h"
#include "model/spec/dense_visitor.h"

namespace amoeba {
namespace {

void SetType(WeightRef& weights, WeightType type) {
  const auto fills = [&](WeightType blocks) {
    return weights.shape.cols % FormatOf(blocks).values == 0;
  };
  if (!fills(type)) {
    type = type != WeightType::kFP8 && fills(WeightType::kQ8_0)
               ? WeightType::kQ8_0
               : WeightType::kF16;
  }
  weights = {.shape = {type, weights.shape.rows, weights.shape.cols}};
}

void SetTypes(ModelSpec& spec, WeightType type) {
  ForEachDenseWeight(
      spec,
      [&](const WeightRef& weights) {
        // It is part of `spec`, which is not const.
        SetType(const_cast<WeightRef&>(weights), type);
      },
      [](const WeightRef& /*table*/) {});
  for (LayerSpec& layer : spec.layers) {
    for (ExpertSpec& expert : layer.ffn.experts) {
      for (WeightRef* weights : {&expert.gate, &expert.up, &expert.down}) {
        SetType(*weights, type);
      }
    }
  }
  spec.files.clear();
}

}  // namespace

absl::StatusOr<ModelSpec> SpecOfConfig(const std::filesystem::path& folder) {
  ABSL_ASSIGN_OR_RETURN(HfOutline outline, ReadHfOutline(folder));
  WeightType floats = WeightType::kBF16;
  if (outline.dtype == "float32") floats = WeightType::kF32;
  if (outline.dtype == "float16") floats = WeightType::kF16;
  TensorTable tensors(folder.string());
  tensors.Imagine([quantization = outline.quantization, floats](
                      std::string_view name, int rows, int cols) {
    return quantization.TypeOf(name, rows, cols).value_or(floats);
  });
  return PlaceHfOutline(std::move(outline), tensors);
}

absl::Status AssumeWeightType(std::string_view name, ModelSpec& spec) {
  for (const BlockFormat& format : kBlockFormats) {
    if (absl::EqualsIgnoreCase(name, format.name)) {
      SetTypes(spec, format.type);
      return absl::OkStatus();
    }
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "\"", name, "\" is not one of ",
      absl::StrJoin(kBlockFormats, ", ",
                    [](std::string* out, const BlockFormat& format) {
                      out->append(format.name);
                    })));
}

}  // namespace amoeba
