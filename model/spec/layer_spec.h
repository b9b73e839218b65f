// The parts of one layer of a model.
#ifndef AMOEBA_MODEL_SPEC_LAYER_SPEC_H_
#define AMOEBA_MODEL_SPEC_LAYER_SPEC_H_

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "base/activation.h"
#include "base/routing.h"
#include "model/spec/weight_ref.h"

namespace amoeba {

// An RMS norm or, with a bias, a layer norm.
struct NormSpec {
  WeightRef weight;               // [1, width]
  std::optional<WeightRef> bias;  // [1, width]
  std::optional<float> epsilon;   // If it is not the model's.
};

struct LinearSpec {
  WeightRef weights;              // [outputs, inputs]
  std::optional<WeightRef> bias;  // [1, outputs]

  int outputs() const { return weights.shape.rows; }
};

// Rotates the start of each head, which may be all of it or none.
struct RopeSpec {
  // Radians per position for each rotated pair, with any scaling applied.
  std::vector<float> frequencies;
  // Pair i is values (2i, 2i + 1) of a head, rather than (i, i + pairs).
  bool adjacent_pairs = false;
  float amplitude = 1;  // Multiplies both sine and cosine, for YaRN.
  // Dynamic NTK scaling: a token that makes its sequence longer than
  // `dynamic_from`, if set, turns with the base that suits that length.
  int dynamic_from = 0;
  float dynamic_factor = 1;

  bool operator==(const RopeSpec&) const = default;
};

// A learned term of each score, by the distance between key and query.
struct PositionBiasSpec {
  WeightRef table;  // [buckets, heads]
  // For each key position minus query position from -reach to reach. Greater
  // distances count as the nearer end.
  std::vector<int32_t> buckets;
};

struct AttentionSpec {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float score_scale = 0;
  int window = 0;  // Keys that a query sees, its own included; 0 is all.
  RopeSpec rope;
  NormSpec norm;
  LinearSpec query;   // [heads * head_dim, hidden]
  LinearSpec key;     // [kv_heads * head_dim, hidden]
  LinearSpec value;   // [kv_heads * head_dim, hidden]
  LinearSpec output;  // [hidden, heads * head_dim]
  // Before rope. As wide as one head, or as all of them.
  std::optional<NormSpec> query_norm;
  std::optional<NormSpec> key_norm;
  // `query` has twice the rows: after each head come as many values whose
  // sigmoids multiply that head's result.
  bool gated = false;
  std::optional<WeightRef> sinks;  // [1, heads]: the score of an empty key.
  std::optional<PositionBiasSpec> position_bias;
};

// Multi-head latent attention. A position stores only its latent vector and its
// rotated key, which all heads share. Queries are taken into the latent space,
// and results back out of it.
struct LatentAttentionSpec {
  float score_scale = 0;
  RopeSpec rope;
  NormSpec norm;
  // Both or neither.
  std::optional<LinearSpec> query_down;  // [rank, hidden]
  std::optional<NormSpec> query_norm;
  LinearSpec query;   // [heads * (plain + rotated), rank or hidden]
  LinearSpec latent;  // [latent, hidden]
  NormSpec latent_norm;
  LinearSpec rope_key;                 // [rotated, hidden]
  std::vector<WeightRef> key_heads;    // Each [latent, plain], all of one type.
  std::vector<WeightRef> value_heads;  // Each [value, latent], likewise.
  LinearSpec output;                   // [hidden, heads * value]

  int heads() const { return static_cast<int>(key_heads.size()); }
  int key_dim() const { return latent.outputs() + rope_key.outputs(); }
};

// Gated DeltaNet, which keeps a state of fixed size in place of keys and
// values.
struct DeltaNetSpec {
  int key_heads = 0;
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  // Value head h has key head h % key_heads, rather than sharing one with its
  // neighbours.
  bool tiled_heads = false;
  NormSpec norm;
  LinearSpec mixed;       // [channels, hidden]: queries, keys, then values.
  WeightRef convolution;  // [channels, taps]
  LinearSpec gate;        // [value_heads * value_dim, hidden]
  LinearSpec strength;    // [value_heads, hidden]
  LinearSpec time_step;   // [value_heads, hidden], with its bias.
  WeightRef decay_rates;  // [1, value_heads], negative.
  NormSpec output_norm;   // As wide as one head.
  LinearSpec output;      // [hidden, value_heads * value_dim]
};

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
};

struct LayerSpec {
  std::variant<AttentionSpec, LatentAttentionSpec, DeltaNetSpec> mixer;
  // Over the encoder's output. It has the KV heads of `mixer`.
  std::optional<AttentionSpec> cross_attention;
  FfnSpec ffn;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SPEC_LAYER_SPEC_H_
