#include <string>

#include "absl/strings/str_cat.h"
#include "model/families/decoder.h"
#include "model/families/family.h"

namespace amoeba {
namespace {

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = DecoderFromConfig(config, {.kv_heads = 8});
  const FfnSpec ffn = DenseFfn(config, spec.hidden, "intermediate_size");
  const int window = WindowFromConfig(config, 4096);
  for (int i = 0; LayerSpec& layer : spec.layers) {
    layer.ffn = ffn;
    const std::string key = absl::StrCat("layer_types.", i++);
    const std::string kind = config.Name(key, "sliding_attention");
    if (kind == "sliding_attention") {
      std::get<AttentionSpec>(layer.mixer).window = window;
    } else if (kind != "full_attention") {
      config.Refuse(key, absl::StrCat("the layer kind \"", kind, "\""));
    }
  }
  return spec;
}

}  // namespace

constexpr Family kMistral = {
    .model_type = "mistral",
    .from_config = FromConfig,
};

}  // namespace amoeba
