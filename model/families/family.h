#ifndef AMOEBA_MODEL_FAMILIES_FAMILY_H_
#define AMOEBA_MODEL_FAMILIES_FAMILY_H_

#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "model/model_spec.h"
#include "model/settings.h"

namespace amoeba {

// One way to name the tensors of a routed FFN, after the layer's prefix. A `#`
// stands for the expert's number; without one, a tensor stacks all experts. If
// `gate` equals `up`, each expert's gate rows are followed by its up rows.
struct MoeNames {
  std::string_view router;
  std::string_view gate;
  std::string_view up;
  std::string_view down;
};

// As transformers holds most families in memory, and can save them.
inline constexpr MoeNames kFusedMoeNames = {
    .router = "mlp.gate.weight",
    .gate = "mlp.experts.gate_up_proj",
    .up = "mlp.experts.gate_up_proj",
    .down = "mlp.experts.down_proj",
};

// All that is particular to one family of models.
//
// Its functions give an outline: a `ModelSpec` whose weights have rows and
// columns, but no type or place yet. They report errors through the settings.
struct Family {
  std::string_view model_type;  // In config.json.
  ModelSpec (*from_config)(Settings& config);
  // In safetensors, with the published form first.
  std::span<const MoeNames> moe_names = {};
  // Unset if GGUF files of this family go by another's architecture.
  std::string_view gguf_architecture = {};
  ModelSpec (*from_gguf)(Settings& metadata) = nullptr;
};

extern const Family kGraniteMoe;
extern const Family kLlama;
extern const Family kMistral;
extern const Family kMixtral;
extern const Family kQwen3Moe;

// The family whose `field` is `name`. Otherwise the error names `file` and
// lists the known values.
absl::StatusOr<const Family*> FindFamily(std::string_view Family::* field,
                                         std::string_view name,
                                         std::string_view file);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_FAMILY_H_
