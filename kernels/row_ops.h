// Ops on one row that cost too little to be worth vectorising.
//
// They evaluate exponentials in double precision and round the result, so that
// hosts with different C libraries agree.
#ifndef AMOEBA_KERNELS_ROW_OPS_H_
#define AMOEBA_KERNELS_ROW_OPS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "base/routing.h"
#include "kernels/op_types.h"

namespace amoeba {

float RoundedExp(float x);

// Where a row of a batch lies.
struct RowPlace {
  int position = 0;
  std::span<const int32_t> pages;
};
RowPlace PlaceOf(const SequenceBatch& batch, int row);

// The positions that a query sees.
struct KeyRange {
  int first = 0;
  int last = 0;
};
KeyRange KeysSeen(const AttentionParams& params, const SequenceRows& sequence,
                  int position);

// What `params.position_bias`, which must be set, adds to a score.
float PositionBias(const AttentionParams& params, int heads, int head,
                   int key_minus_query);

// One row of `Stream::LayerNorm`.
void LayerNormRow(std::span<const float> x, const float* weight,
                  const float* bias, float epsilon, float* out);

// One row of `Stream::Rope`, for its queries or its keys.
void RopeRow(const RopeParams& params, std::span<const float> turns,
             std::span<float> heads);

// One row of `Stream::Route`.
void RouteRow(Tensor<const float> all_logits, const ExpertChoice& choice,
              int row);

// `Stream::Convolve` without its silu, for some columns of one sequence.
void ConvolveColumns(Tensor<const float> x, Tensor<const float> weights,
                     const float* bias, const SequenceRows& sequence, int first,
                     int end, const StateUpdate& state, Tensor<float> out);

// What one value head of `Stream::DeltaRule` takes from one row.
struct DeltaInputs {
  static constexpr int kMaxKeyDim = 1024;

  DeltaInputs(const DeltaRuleParams& params, const float* mixed,
              const float* time_steps, const float* strengths, int head);

  std::span<const float> query;
  std::span<const float> key;
  std::span<const float> value;
  float query_scale;
  float key_scale;
  float decay;  // Unless `by_key`.
  float strength;
  bool by_key;
  std::array<float, kMaxKeyDim> decays;
  std::optional<float> skip;  // Set for Mamba-2.
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_ROW_OPS_H_
