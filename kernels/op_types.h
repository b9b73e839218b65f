// The arguments of the ops in backend.h.
#ifndef AMOEBA_KERNELS_OP_TYPES_H_
#define AMOEBA_KERNELS_OP_TYPES_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/routing.h"
#include "base/sampling_params.h"
#include "base/tensor.h"

namespace amoeba {

// The largest ops that a stream must be able to run. All zeros make a stream
// that only copies.
struct OpLimits {
  int rows = 0;         // Of any input to a product or to `Attend`.
  int cols = 0;         // Of the same.
  int expert_rows = 0;  // Of all groups of one `RunExperts`, summed.
  // Rows of an up matrix. With an nth of `expert_rows`, n times as many.
  int expert_width = 0;
  int head_dim = 0;    // Of `KvPages`.
  int vocab_size = 0;  // Columns of the logits of `Sample`.
};

// Activations are rounded to int8 as if their largest magnitude were at least
// this, which keeps its reciprocal finite.
inline constexpr float kLeastActivationRange = 1e-30f;

// A GPU sums the products of quantised weights in runs of this many columns,
// each from zero, and adds the runs in order. So does a CPU that stands in for
// it.
inline constexpr int kGpuRunCols = 256;

// out = x * transpose(weights) + bias.
struct Projection {
  Matrix weights;
  Tensor<float> out;
  const float* bias = nullptr;
};

struct ExpertWeights {
  Matrix gate;  // Has no data if the expert has no gate.
  Matrix up;
  Matrix down;
  // Only a back end that `packs_in_place` takes the last two. Such matrices are
  // still plain rows of blocks, and start on any multiple of 4 bytes.
  enum Form : uint8_t {
    kPacked,
    kPlain,     // Has room to be packed, and is once the expert has run.
    kReadOnly,  // Stays plain.
  } form = kPacked;
};

// Each may be null.
struct ExpertBiases {
  const float* gate = nullptr;
  const float* up = nullptr;
  const float* down = nullptr;
};

// An expert and the rows that chose it.
struct ExpertGroup {
  ExpertWeights weights;
  std::span<const int32_t> in_rows;
  std::span<const int32_t> out_rows;
  ExpertBiases biases;
};

// The slots of a layer's experts, which share their shapes and types. The
// tables are in device memory, and have an entry for each expert.
struct ExpertBank {
  ExpertWeights first;  // As they lie in slot 0.
  int64_t slot_bytes = 0;
  const int32_t* slots = nullptr;  // Negative for an expert that has none.
  const ExpertBiases* biases = nullptr;  // May be null.
};

// The arguments of `Combine` that say what is added to what.
struct WeightedSum {
  Tensor<const float> weights;
  float scale = 1;
  Tensor<float> x;
};

// The arguments of `RmsNorm` that come from the model.
struct RmsWeights {
  const float* weight = nullptr;
  float epsilon = 0;
};

// The arguments of `Route`, but for the logits.
struct ExpertChoice {
  RoutingRule rule;
  // If null, logits serve as the merits of experts, and of groups that count
  // for their best.
  const float* choice_bias = nullptr;
  Tensor<int32_t> experts;
  Tensor<float> weights;
  const float* expert_scales = nullptr;  // If set, they multiply the weights.
  // If set, the ids to take, shaped as `experts`. One that is no expert's makes
  // the weights NaN.
  const float* given = nullptr;
};

// Consecutive rows of a batch that are consecutive positions of one sequence.
struct SequenceRows {
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t first_position = 0;
  // Page i starts at position i * kPageTokens. One that lies wholly before the
  // window of the first row is not read.
  std::span<const int32_t> pages;
  // If set, every row sees this many positions, rather than those up to its
  // own.
  int32_t keys = 0;
};

// A ragged batch. Its sequences cover the rows in order.
using SequenceBatch = std::span<const SequenceRows>;

// One layer's share of the KV pool. Page p is the `KvPageBytes` bytes from
// data + p * page_stride, in a layout of the back end's own. A page may hold
// anything until positions are stored in it.
struct KvPages {
  std::byte* data = nullptr;
  int64_t page_stride = 0;
  int kv_heads = 0;
  int head_dim = 0;
  // If set, a value is the start of its key, this long, and a page takes only
  // `KeyPageBytes`.
  int latent_dim = 0;
  KvType type = KvType::kF16;

  constexpr int value_dim() const {
    return latent_dim > 0 ? latent_dim : head_dim;
  }
  // What a page takes for one KV head.
  constexpr int64_t head_bytes() const {
    return (latent_dim > 0 ? 1 : 2) * KeyPageBytes(1, head_dim, type);
  }
};

// The largest scale of a `KvType::kQ8` block, so that 127 times it is a half.
inline constexpr float kMaxKvScale = 512;

// A recurrent state before and after a run of rows. The two do not overlap.
struct StateUpdate {
  const float* from = nullptr;  // Null stands for zeros.
  float* to = nullptr;
};

struct RopeParams {
  int head_dim = 0;
  int offset = 0;  // Of the rotated values in a head.
  // Pair i of them is (2i, 2i + 1), rather than (i, i + pairs).
  bool adjacent_pairs = false;
};

// What each head of the queries and keys goes through before attention.
struct HeadTransform {
  // Each is as wide as a head, or has no weight.
  RmsWeights query_norm;
  RmsWeights key_norm;
  RopeParams rope;
  Tensor<const float> turns;  // Has no columns if nothing is rotated.
};

struct AttentionParams {
  float score_scale = 1;
  int window = 0;  // Keys that a query sees, its own included; 0 is all.
  // For each head, a further score that takes part in the softmax but has no
  // value. May be null.
  const float* sinks = nullptr;
  // If set, [buckets][heads]: added to a score once it is scaled.
  const float* position_bias = nullptr;
  // The bucket for each key position minus query position from -reach to
  // reach. Greater distances count as the nearer end.
  std::span<const int32_t> buckets;
  // Makes a query see the keys from the last multiple of `window` instead.
  bool chunked = false;
};

enum class GateKind : uint8_t { kSigmoid, kSilu, kPlain };

struct DeltaRuleParams {
  int key_heads = 0;
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  // Value head h has key head h % key_heads, rather than
  // h / (value_heads / key_heads).
  bool tiled_heads = false;
  const float* decay_rates = nullptr;  // By value head.
  // A head has a time step, and so a decay, for each row of its state.
  bool steps_by_key = false;
  // If set, by value head, the op is Mamba-2's.
  const float* skips = nullptr;

  // Where a head's parts start in a row of `mixed`.
  constexpr int KeyHead(int head) const {
    return tiled_heads ? head % key_heads : head / (value_heads / key_heads);
  }
  constexpr int QueryColumn(int head) const {
    return KeyHead(head) * key_dim +
           (skips != nullptr ? value_heads * value_dim + key_heads * key_dim
                             : 0);
  }
  constexpr int KeyColumn(int head) const {
    return KeyHead(head) * key_dim +
           (skips != nullptr ? value_heads * value_dim : key_heads * key_dim);
  }
  constexpr int ValueColumn(int head) const {
    return head * value_dim + (skips != nullptr ? 0 : 2 * key_heads * key_dim);
  }
};

// Added to the sum of squares when `DeltaRule` scales a query or a key.
inline constexpr float kDeltaRuleEpsilon = 1e-6f;

// Divides a positive logit by `penalty`, or multiplies another by it, and then
// adds `addend`. The result is clamped to the finite floats.
struct LogitEdit {
  int32_t token = 0;
  float penalty = 1;
  float addend = 0;
};

// The steps are transformers', in its order: edits, the mask, temperature,
// top-k, top-p and min-p. Ties go to the lower id. The tokens that remain share
// the interval [0, 1) in order of id, and `uniform` picks one.
struct SampleRequest {
  static constexpr int32_t kNone = -1;

  std::span<const LogitEdit> edits;  // Of distinct tokens.
  AMOEBA_SAMPLING_FILTERS(AMOEBA_DECLARE_PARAM)
  double uniform = 0;
  int32_t forced_token = kNone;  // Taken instead of sampling.
  // If set, report the token's log-probability and this many alternatives.
  int32_t logprobs = kNone;
  // Unless it is empty, only tokens whose bits are set can be picked. See
  // base/token_mask.h. At least one is.
  std::span<const uint8_t> mask;
};

// Log-probabilities are those before edits and temperature. What was not asked
// for is zero.
struct SampleResult {
  static constexpr int kMaxTop = 20;

  int32_t token = 0;  // `SampleRequest::kNone` if a logit is not finite.
  float logprob = 0;
  int32_t top_tokens[kMaxTop] = {};  // Most likely first.
  float top_logprobs[kMaxTop] = {};
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_OP_TYPES_H_
