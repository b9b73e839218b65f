// The FFNs of a decoder's outline.
#ifndef AMOEBA_MODEL_FAMILIES_COMMON_FFN_H_
#define AMOEBA_MODEL_FAMILIES_COMMON_FFN_H_

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "model/formats/settings.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// The value of GGUF's `expert_gating_func` for sigmoids. Softmax is 1.
inline constexpr int64_t kGgufSigmoid = 2;
inline constexpr int64_t kGgufRootSoftplus = 4;

// A lone expert, as wide as `intermediate_size`.
FfnSpec DenseFfn(Settings& config, int hidden, bool bias = false);

// Takes the number of experts from whichever of its usual keys is there.
FfnSpec RoutedFfn(Settings& config, int hidden,
                  std::string_view width_key = "intermediate_size");
// `routing` holds what the architecture has where the metadata is silent.
// `default_width` counts only if the experts' own is not given.
FfnSpec RoutedFfnFromGguf(Settings& metadata, int hidden,
                          const RoutingRule& routing = {},
                          int default_width = 0);

// Limits the choice to the best `chosen_key` of `groups_key` groups of experts.
void AddGroups(Settings& settings, std::string_view groups_key,
               std::string_view chosen_key, FfnSpec& ffn);
// Adds one that is as wide as `count` of the routed ones, if that is any.
void AddSharedExperts(Settings& settings, std::string_view count_key,
                      FfnSpec& ffn);
// Routes by sigmoids plus a bias for each expert.
void AddBiasedSigmoids(FfnSpec& ffn);
void AddGatedSharedExpert(int hidden, int width, FfnSpec& ffn);

// Whether a list in the config gives `layer` experts.
bool IsListedSparse(Settings& config, int layer, bool fallback);

void SetFfns(const FfnSpec& ffn, ModelSpec& spec);
// Gives `routed` to the layers for which `is_routed` holds, and to the others a
// dense FFN as wide as `width_key`. Among routed layers it stays in memory,
// since it would otherwise set the size of every slot.
void SetFfns(Settings& settings, const FfnSpec& routed,
             absl::FunctionRef<bool(int layer)> is_routed,
             std::string_view width_key, ModelSpec& spec);
// Gives `routed` to the layers that Qwen's keys choose.
void SetQwenFfns(Settings& config, FfnSpec routed, ModelSpec& spec,
                 bool always_normalize = false);

// From the keys that most architectures share, whether dense or routed.
void SetFfnsFromGguf(Settings& metadata, ModelSpec& spec,
                     const RoutingRule& routing = {});

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_COMMON_FFN_H_
