#ifndef AMOEBA_WORKER_SAMPLER_H_
#define AMOEBA_WORKER_SAMPLER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "model/step_plan.h"

namespace amoeba {

// Picks a token from a row of logits, with transformers' steps in its order:
// penalties, temperature, top-k, top-p, min-p. Ties go to the lower id.
//
// The result depends only on the arguments: the random number is a function of
// the seed and the position. The object only holds buffers. Not thread-safe.
class Sampler {
 public:
  // Changes `logits`. Fails if they are not finite.
  absl::StatusOr<SampledToken> Sample(const SequenceChunk& chunk,
                                      const LogitRow& row,
                                      std::span<float> logits);

 private:
  // Sets `masses_` to e^((logit - largest) / temperature); returns their sum.
  double ComputeMasses(std::span<const float> logits, float largest,
                       float temperature);
  // Sets `ids_` to the `count` likeliest tokens, likeliest first.
  void SelectTop(std::span<const float> logits, int count);
  void Penalize(const SequenceChunk& chunk, std::span<float> logits);
  // Sets `ids_` to the tokens that pass the filters.
  void Filter(const SamplingParams& params, std::span<const float> logits,
              double total);
  int32_t Pick(const SamplingParams& params, int position,
               std::span<const float> logits);

  std::vector<float> masses_;
  std::vector<int32_t> ids_;
  // The tokens that `Penalize` changed, with their logits before it.
  std::vector<TokenLogprob> unpenalized_;
  std::vector<int32_t> counts_;  // By token; all zero between calls.
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_SAMPLER_H_
