#include "model/families/decoder.h"
#include "model/families/family.h"
#include "model/families/ffn.h"

namespace amoeba {
namespace {

ModelSpec FromConfig(Settings& config) {
  ModelSpec spec = DecoderFromConfig(config, {.kv_heads = 8});
  AddWindows(
      config, WindowFromConfig(config, 4096), [](int) { return true; }, spec);
  SetFfns(DenseFfn(config, spec.hidden), spec);
  return spec;
}

}  // namespace

constexpr Family kMistral = {
    .model_type = "mistral",
    .from_config = FromConfig,
};

}  // namespace amoeba
