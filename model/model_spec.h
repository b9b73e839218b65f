// A model as data. A family file translates a config and tensor names into a
// `ModelSpec`, and the one forward pass runs it.
#ifndef AMOEBA_MODEL_MODEL_SPEC_H_
#define AMOEBA_MODEL_MODEL_SPEC_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace amoeba {

// Where a matrix lies in the checkpoint: `shape.file_bytes()` contiguous bytes,
// row after row. It may be a slice of a stacked or fused tensor. A vector is a
// matrix of one row.
struct WeightRef {
  int file = 0;  // Index into `ModelSpec::files`.
  int64_t offset = 0;
  MatrixShape shape;
};

struct RopeSpec {
  // Radians per position for each rotated pair, with any scaling applied.
  std::vector<float> frequencies;
  // Pair i is values (2i, 2i + 1) of a head, rather than (i, i + pairs).
  bool adjacent_pairs = false;
  float amplitude = 1;  // Multiplies both sine and cosine, for YaRN.

  bool operator==(const RopeSpec&) const = default;
};

struct AttentionSpec {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float score_scale = 0;
  int window = 0;  // Keys that a query sees, its own included; 0 is all.
  RopeSpec rope;
  WeightRef norm;                       // [1, hidden]
  WeightRef query;                      // [heads * head_dim, hidden]
  WeightRef key;                        // [kv_heads * head_dim, hidden]
  WeightRef value;                      // [kv_heads * head_dim, hidden]
  WeightRef output;                     // [hidden, heads * head_dim]
  std::optional<WeightRef> query_norm;  // [1, head_dim], before rope.
  std::optional<WeightRef> key_norm;    // [1, head_dim], before rope.
};

// Computes down(silu(gate(x)) * up(x)).
struct ExpertSpec {
  WeightRef gate;  // [width, hidden]
  WeightRef up;    // [width, hidden]
  WeightRef down;  // [hidden, width]
};

// A dense FFN has one expert, which every token chooses, and no router.
struct FfnSpec {
  WeightRef norm;                   // [1, hidden]
  std::optional<WeightRef> router;  // [experts, hidden]
  int experts_per_token = 1;
  // Weights are the softmax over all experts. This rescales the chosen ones to
  // sum to one.
  bool normalize_weights = true;
  std::vector<ExpertSpec> experts;  // All of one width.
};

struct LayerSpec {
  AttentionSpec attention;
  FfnSpec ffn;
};

struct ModelSpec {
  std::string family;              // For messages only.
  std::vector<std::string> files;  // Paths of the weight files.
  // Equal for equal weights and settings, wherever the files lie.
  std::string fingerprint;

  int hidden = 0;
  int vocab_size = 0;
  int max_positions = 0;
  float norm_epsilon = 0;
  float embedding_scale = 1;
  float residual_scale = 1;  // Of what attention and the FFN add to the stream.
  float logit_scale = 1;
  std::vector<int32_t> eos_tokens;  // Each one ends a generation.

  WeightRef embedding;  // [vocab_size, hidden]
  std::vector<LayerSpec> layers;
  WeightRef final_norm;           // [1, hidden]
  std::optional<WeightRef> head;  // [vocab_size, hidden]; absent if tied.
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_MODEL_SPEC_H_
