#ifndef AMOEBA_MODEL_FAMILIES_FAMILY_H_
#define AMOEBA_MODEL_FAMILIES_FAMILY_H_

#include <span>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "model/families/common/placer.h"
#include "model/formats/settings.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// One way to name the modules of a routed FFN, after its layer's prefix.
struct MoeNames {
  std::string_view router;
  ExpertNames experts;
  std::string_view choice_bias = "mlp.gate.e_score_correction_bias";
  bool may_be_transposed = false;  // The shapes of the stacks then tell.
  // What the names of the shared expert, and of a dense FFN, start with.
  std::string_view shared = "mlp.shared_experts.";
  std::string_view dense = "mlp.";
};

using LayerPlacer = void (*)(const Placer& place, LayerSpec& layer);

// All that is particular to one family of models.
//
// `from_config` and `from_gguf` give an outline: a `ModelSpec` whose weights
// have rows and columns, but no type or place yet. They report errors through
// the settings. A family whose tensors are not named as those of decoders are
// (decoder_names.h) also brings the functions that place them.
struct Family {
  std::string_view model_type;  // In config.json.
  // Other values of `model_type`, and classes under `architectures`.
  std::span<const std::string_view> aliases = {};
  // A JSON object with transformers' values for the keys that a config leaves
  // out, as nested ones often do. The number of a decoder's experts goes under
  // `n_routed_experts`, which yields to its other names.
  std::string_view config_defaults = "{}";
  // Published names of keys, each with the name that `from_config` reads.
  std::span<const std::pair<const char*, const char*>> key_aliases = {};
  // The keys that it reads from `per_layer_config`.
  std::span<const std::string_view> layer_keys = {};
  ModelSpec (*from_config)(Settings& config);
  // In a Hugging Face folder, if not the usual ones. The published form first.
  std::span<const MoeNames> moe_names = {};
  void (*place_hf)(const Placer& place, ModelSpec& spec) = nullptr;
  LayerPlacer place_hf_layer = nullptr;  // If only the layers differ.

  // Unset if GGUF files of this family go by another's architecture.
  std::string_view gguf_architecture = {};
  // Leaves out the vocabulary, whose size only its tensor states reliably.
  ModelSpec (*from_gguf)(Settings& metadata) = nullptr;
  void (*place_gguf)(const Placer& place, ModelSpec& spec) = nullptr;
  LayerPlacer place_gguf_layer = nullptr;
  // Whether a table of divisors for the rope passes over layers with a window.
  bool windows_have_own_rope = false;
  // Tokens that end a generation, though the metadata does not say so.
  std::span<const std::string_view> gguf_end_tokens = {};
};

extern const Family kDeci;
extern const Family kDeepseek;
extern const Family kDeepseekV2;
extern const Family kDeepseekV3;
extern const Family kDeepseekV32;
extern const Family kDeepseekV4;
extern const Family kGemma4;
extern const Family kGlm4Moe;
extern const Family kGlm4MoeLite;
extern const Family kGlmMoeDsa;
extern const Family kGptOss;
extern const Family kGraniteMoe;
extern const Family kKimiLinear;
extern const Family kLlama;
extern const Family kLlama4;
extern const Family kMiMoV2;
extern const Family kMiniMaxM2;
extern const Family kMiniMaxM3;
extern const Family kMistral;
extern const Family kMistral4;
extern const Family kMixtral;
extern const Family kNemotronH;
extern const Family kNemotronHMoe;
extern const Family kNllbMoe;
extern const Family kOlmoe;
extern const Family kPhiMoe;
extern const Family kQwen2;
extern const Family kQwen2Moe;
extern const Family kQwen3;
extern const Family kQwen35;
extern const Family kQwen35Moe;
extern const Family kQwen3Moe;
extern const Family kQwen3Next;
extern const Family kQwen3VlMoe;
extern const Family kStep35;
extern const Family kSwitchTransformers;
extern const Family kT5;

// The family of a config.json, and of GGUF metadata. An error lists the known
// ones.
absl::StatusOr<const Family*> FamilyOfConfig(Settings& config);
absl::StatusOr<const Family*> FamilyOfGguf(Settings& metadata);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_FAMILY_H_
