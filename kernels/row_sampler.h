#ifndef AMOEBA_KERNELS_ROW_SAMPLER_H_
#define AMOEBA_KERNELS_ROW_SAMPLER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/op_types.h"

namespace amoeba {

// One row of `Stream::Sample`, in host memory. The object only holds buffers.
// Not thread-safe.
class RowSampler {
 public:
  SampleResult Sample(const SampleRequest& request, std::span<float> logits);

 private:
  // Sets `masses_` to e^((logit - largest) / temperature); returns their sum.
  double ComputeMasses(std::span<const float> logits, float largest,
                       float temperature);
  // Sets `ids_` to the `count` likeliest tokens, likeliest first.
  void SelectTop(std::span<const float> logits, int count);
  // Sets `ids_` to the tokens that pass the filters, in order of id.
  void Filter(const SampleRequest& request, std::span<const float> logits,
              double total);
  int32_t Pick(const SampleRequest& request, std::span<const float> logits,
               float largest);
  int32_t PickAllowed(const SampleRequest& request,
                      std::span<const float> logits);

  std::vector<float> masses_;
  std::vector<float> run_masses_;  // Sums of consecutive `masses_`.
  std::vector<int32_t> ids_;
  std::vector<float> unedited_;  // For each edit, the logit before it.
  std::vector<int32_t> allowed_ids_;
  std::vector<float> allowed_logits_;
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_ROW_SAMPLER_H_
