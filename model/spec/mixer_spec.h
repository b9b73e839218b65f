#ifndef AMOEBA_MODEL_SPEC_MIXER_SPEC_H_
#define AMOEBA_MODEL_SPEC_MIXER_SPEC_H_

// The sublayers in which a token meets the others of its sequence.

#include <array>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "model/spec/model_part.h"
#include "model/spec/weight_ref.h"

namespace amoeba {

// An RMS norm or, with a bias, a layer norm.
struct NormSpec {
  WeightRef weight;               // [1, width], or no rows if all are 1.
  std::optional<WeightRef> bias;  // [1, width]
  std::optional<float> epsilon;   // If it is not the model's.
};

struct LinearSpec {
  WeightRef weights;              // [outputs, inputs]
  std::optional<WeightRef> bias;  // [1, outputs]
  // Only in a tensor group. If the first is set, `weights` has this rank's part
  // of so many rows, and the outputs are gathered. If the second is, so are the
  // inputs, of which each rank computes its own heads.
  int gathered_outputs = 0;
  Split gathered_inputs = {};

  int outputs() const {
    return gathered_outputs > 0 ? gathered_outputs : weights.shape.rows;
  }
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

// Multiplies the queries of position p by 1 + scale * ln(1 + floor((p + offset)
// / length)).
struct QueryTemperature {
  float scale = 0;
  int length = 0;  // 0 if there is none.
  int offset = 0;
};

// MiniMax's sparse attention. Each head of this chooses the blocks of keys that
// its share of the attention's heads sees.
struct BlockIndexerSpec {
  int block = 0;
  int chosen = 0;
  int local_blocks = 0;  // So many of the latest are always among those.
  LinearSpec query;      // [heads * width, hidden]
  LinearSpec key;        // [width, hidden]
  NormSpec query_norm;   // Before the attention's rope.
  NormSpec key_norm;

  int heads() const { return query.outputs() / key.outputs(); }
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

  bool chunked = false;  // A query sees from the last multiple of `window` on.
  QueryTemperature temperature;
  std::optional<NormSpec> value_norm;
  // [heads, hidden]. Its sigmoids multiply the heads' results.
  std::optional<LinearSpec> head_gate;
  float output_scale = 1;
  std::optional<BlockIndexerSpec> indexer;

  // In a tensor group, `heads` and `kv_heads` are this rank's, which start at
  // these. `query` and `key` still give all heads if their norm spans those.
  int first_head = 0;
  int first_kv_head = 0;

  // `value` has no rows, and the keys serve, before their norm.
  bool values_are_keys() const { return value.outputs() == 0; }
  // A head of `value` may be shorter than `head_dim`.
  int value_dim() const {
    return values_are_keys() ? head_dim : value.outputs() / kv_heads;
  }
};

// DeepSeek's lightning indexer, which chooses the keys that a query sees.
struct IndexerSpec {
  bool adjacent_pairs = false;  // Its rope turns the start of each head.
  LinearSpec query;             // [heads * width, rank]
  LinearSpec key;               // [width, hidden]
  NormSpec key_norm;
  LinearSpec weights;  // [heads, hidden]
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

  QueryTemperature temperature;
  // If set, a query sees only so many keys: those that `indexer` chooses, or
  // else that of the latest layer which has one.
  int chosen_keys = 0;
  std::optional<IndexerSpec> indexer;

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

// Kimi's delta attention: a DeltaNet in which each row of a head's state decays
// at its own pace.
struct KimiDeltaSpec {
  int heads = 0;
  int head_dim = 0;
  NormSpec norm;
  // Of the queries, the keys and the values.
  std::array<LinearSpec, 3> projections;  // [heads * head_dim, hidden]
  std::array<WeightRef, 3> convolutions;  // [heads * head_dim, taps]
  LinearSpec strength;                    // [heads, hidden]
  LinearSpec time_step_down;              // [head_dim, hidden]
  LinearSpec time_step;   // [heads * head_dim, head_dim], with its bias.
  LinearSpec gate_down;   // [head_dim, hidden]
  LinearSpec gate;        // [heads * head_dim, head_dim]
  WeightRef decay_rates;  // [1, heads], negative.
  NormSpec output_norm;   // As wide as one head.
  LinearSpec output;      // [hidden, heads * head_dim]
};

// Mamba-2. The heads of a group share their keys and queries.
struct MambaSpec {
  int groups = 0;
  int heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  NormSpec norm;
  LinearSpec gate;        // [heads * value_dim, hidden]
  LinearSpec mixed;       // [channels, hidden]: values, keys, then queries.
  LinearSpec time_step;   // [heads, hidden], with its bias.
  WeightRef convolution;  // [channels, taps]
  std::optional<WeightRef> convolution_bias;  // [1, channels]
  WeightRef decay_rates;                      // [1, heads], negative.
  WeightRef skips;                            // [1, heads]
  WeightRef
      output_scales;  // [1, heads * value_dim], after a norm of each group.
  LinearSpec output;  // [hidden, heads * value_dim]
};

// Makes one key of each run of positions, as `Stream::Pool` does, and turns it
// by the run's first position.
struct CompressorSpec {
  LinearSpec values;  // [width, or twice that if runs overlap, hidden]
  LinearSpec gates;   // The same.
  WeightRef biases;   // [rate, the outputs of those]
  NormSpec norm;      // [1, width]

  int rate() const { return biases.shape.rows; }
  int width() const { return norm.weight.shape.cols; }
};

// DeepSeek-V4's attention. All heads share one vector as key and value. A query
// sees those of a window, and compressed ones for all that came before.
struct CompressedAttentionSpec {
  struct Indexer {
    int chosen = 0;
    LinearSpec query;    // [heads * width of the keys, rank]
    LinearSpec weights;  // [heads, hidden]
    CompressorSpec keys;
  };

  int heads = 0;
  int window = 0;
  RopeSpec rope;  // Of the end of each head. Results are turned back.
  NormSpec norm;
  LinearSpec query_down;  // [rank, hidden]
  NormSpec query_norm;
  LinearSpec query;  // [heads * head_dim, rank]
  NormSpec head_norm;
  LinearSpec key;  // [head_dim, hidden]
  NormSpec key_norm;
  WeightRef sinks;  // [1, heads]
  std::optional<CompressorSpec> compressor;
  std::optional<Indexer> indexer;        // Chooses among the compressed keys.
  std::vector<WeightRef> output_groups;  // Each [rank, its share of the heads].
  LinearSpec output;                     // [hidden, groups * rank]

  int head_dim() const { return key.outputs(); }
};

using MixerSpec =
    std::variant<AttentionSpec, LatentAttentionSpec, DeltaNetSpec,
                 KimiDeltaSpec, MambaSpec, CompressedAttentionSpec>;

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SPEC_MIXER_SPEC_H_
