#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "model/families/common/encoder_decoder.h"
#include "model/families/common/parts.h"
#include "model/families/family.h"
#include "model/families/t5.h"

namespace amoeba {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 32128, "d_model": 768, "d_kv": 64, "d_ff": 2048,
    "num_layers": 12, "num_decoder_layers": 12, "num_heads": 12,
    "num_experts": 8, "eos_token_id": 1})";

void AddRouters(Settings& config, std::string_view stack_name,
                const std::optional<CapacitySpec>& capacity,
                std::span<LayerSpec> stack) {
  const auto layers = static_cast<int>(stack.size());
  const int sparse = config.CountOrZero(
      absl::StrCat("num_sparse_", stack_name, "_layers"), kMaxLayers, 3);
  const int step = config.CountOrZero(absl::StrCat(stack_name, "_sparse_step"),
                                      kMaxLayers, layers / std::max(sparse, 1));
  for (int i = 0; i < layers; ++i) {
    if (step == 0 || (step > 1 && i % step != 1)) continue;
    FfnSpec& ffn = stack[i].ffn;
    AddRouter(config, ffn);
    ffn.routing.normalize = false;
    ffn.capacity = capacity;
  }
}

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = T5FromConfig(config, "relu");
  const CapacitySpec capacity = {
      .tokens = config.Count("expert_capacity", kMaxPositions, 64)};
  AddRouters(config, "encoder", capacity, EncoderLayers(spec));
  // Its tokens come one at a time, so an expert always has room.
  AddRouters(config, "decoder", std::nullopt, DecoderLayers(spec));
  return spec;
}

void PlaceHf(const Placer& place, ModelSpec& spec) {
  PlaceT5(place, "mlp.", spec);
}

}  // namespace

constexpr Family kSwitchTransformers = {
    .model_type = "switch_transformers",
    .config_defaults = kDefaults,
    .from_config = FromConfig,
    .place_hf = PlaceHf,
};

}  // namespace amoeba
