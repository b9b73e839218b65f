#include "model/families/common/encoder_decoder.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "model/families/common/parts.h"

namespace amoeba {

void AddEncoder(int encoder_layers, const NormSpec& final_norm,
                ModelSpec& spec) {
  spec.encoder = {.layers = encoder_layers, .final_norm = final_norm};
  spec.final_norm = final_norm;
  for (LayerSpec& layer : DecoderLayers(spec)) {
    layer.cross_attention = AttentionOf(layer);
  }
}

void AddVocabulary(Settings& config, int default_start_token, ModelSpec& spec) {
  spec.vocab_size = config.Count("vocab_size", kMaxVocabSize);
  spec.embedding = Unplaced(spec.vocab_size, spec.hidden);
  if (!config.Flag("tie_word_embeddings", true)) spec.head = spec.embedding;
  spec.encoder->start_token = config.CountOrZero(
      "decoder_start_token_id", spec.vocab_size - 1, default_start_token);
}

void PlaceSharedVocabulary(const Placer& place, std::string_view root,
                           ModelSpec& spec) {
  std::vector<std::string> names;
  for (const char* module :
       {"shared", "encoder.embed_tokens", "decoder.embed_tokens"}) {
    const std::string name = absl::StrCat(root, module, ".weight");
    if (place.Has(name)) names.push_back(name);
  }
  if (names.empty()) names.push_back(absl::StrCat(root, "shared.weight"));
  place.Vocabulary(names.front(), "lm_head.weight", spec);
  // transformers gives a stack its own embedding if that differs.
  for (const std::string& name : names) place.Copy(name, names.front());
}

FfnSpec UngatedFfn(int hidden, int width) {
  return {.norm = RmsNorm(hidden),
          .activation = {Activation::kRelu},
          .experts = {{.up = Unplaced(width, hidden),
                       .down = Unplaced(hidden, width)}}};
}

Activation ReadActivation(Settings& config, std::string_view key,
                          std::string_view fallback) {
  const std::string name = config.Name(key, fallback);
  if (name == "silu" || name == "swish") return {Activation::kSilu};
  if (name == "gelu_new" || name == "gelu_pytorch_tanh")
    return {Activation::kGelu};
  if (name != "relu") {
    config.Refuse(key, absl::StrCat("the activation \"", name, "\""));
  }
  return {Activation::kRelu};
}

void AddRouter(Settings& config, FfnSpec& ffn) {
  const int experts = config.Count("num_experts", kMaxExperts);
  const ExpertSpec expert = ffn.experts.front();
  ffn.experts.assign(experts, expert);
  ffn.router =
      Linear(experts, expert.up.shape.cols, config.Flag("router_bias", false));
}

}  // namespace amoeba
