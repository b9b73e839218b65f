// The parts of one layer of a model.
#ifndef AMOEBA_MODEL_SPEC_LAYER_SPEC_H_
#define AMOEBA_MODEL_SPEC_LAYER_SPEC_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "base/activation.h"
#include "base/routing.h"
#include "model/spec/mixer_spec.h"
#include "model/spec/weight_ref.h"

namespace amoeba {

// Computes down(activation(gate(x), up(x))).
struct ExpertSpec {
  WeightRef gate;  // [width, hidden], or no rows if there is no gate.
  WeightRef up;    // [width, hidden]
  WeightRef down;  // [hidden, width]
  // These stay in memory with the dense weights.
  std::optional<WeightRef> gate_bias;
  std::optional<WeightRef> up_bias;
  std::optional<WeightRef> down_bias;

  bool has_gate() const { return gate.shape.rows > 0; }
};

// How many of one source text's tokens an expert takes. It skips the others.
struct CapacitySpec {
  int tokens = 0;
  double fraction = 0;  // If set, that share of the text instead, rounded up.
  // The tokens with the highest scores go first, rather than the earliest.
  bool by_score = false;
  // `RoutingRule::normalize` counts the experts that skip a token too.
  bool normalize_before_skipping = false;
};

// The sum of the chosen experts and of the shared one. A dense FFN is either a
// lone expert with no router, which can be offloaded, or only a shared one,
// which suits an FFN too large for the slots of the model's other experts.
struct FfnSpec {
  NormSpec norm;
  Activation activation;
  std::vector<ExpertSpec> experts;  // All of one width.
  int experts_per_token = 1;
  std::optional<LinearSpec> router;  // [experts, hidden]
  RoutingRule routing;
  std::optional<WeightRef> choice_bias;  // [1, experts]
  std::optional<CapacitySpec> capacity;  // Only in an encoder.
  std::optional<ExpertSpec> shared;      // Stays in memory.
  // [1, hidden]. Its sigmoid multiplies the shared expert.
  std::optional<LinearSpec> shared_gate;
  std::optional<Activation> shared_activation;  // If it is another.

  // Norms of the residual that take the place of `norm` for these two.
  std::optional<NormSpec> router_norm;
  std::optional<NormSpec> shared_norm;
  // Of the two results, before they are added.
  std::optional<NormSpec> routed_post_norm;
  std::optional<NormSpec> shared_post_norm;
  std::optional<WeightRef> expert_scales;  // [1, experts], for their weights.
  // [vocab_size, experts_per_token]: the experts of each token, as a matrix.
  std::optional<WeightRef> fixed_choices;
  // The weight of the only chosen expert multiplies its input instead.
  bool weighs_input = false;
  // Both or neither: into a narrower space for the experts, and back.
  std::optional<LinearSpec> latent_down;
  std::optional<LinearSpec> latent_up;

  // A layer may be only a mixer.
  bool absent() const { return experts.empty() && !shared; }
};

// What weighs the streams of a residual that has several: see `StreamMix`.
struct StreamMixSpec {
  LinearSpec logits;  // Of all the streams, after a norm without weights.
  WeightRef biases;   // [1, logits]
  WeightRef scales;   // [1, kinds of logit]
};

// How a sublayer's result joins the residual, if it is not simply added.
struct JoinSpec {
  std::optional<NormSpec> norm;    // Of the result.
  std::optional<WeightRef> scale;  // [1, 1], of the new residual.
  std::optional<StreamMixSpec> streams;
};

struct LayerSpec {
  MixerSpec mixer;
  // Over the encoder's output. It has the KV heads of `mixer`.
  std::optional<AttentionSpec> cross_attention;
  FfnSpec ffn;
  JoinSpec after_mixer;
  JoinSpec after_ffn;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SPEC_LAYER_SPEC_H_
