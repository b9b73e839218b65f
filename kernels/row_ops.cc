#include "kernels/row_ops.h"

#include <algorithm>
#include <cmath>

namespace amoeba {

RowPlace PlaceOf(const SequenceBatch& batch, int row) {
  const SequenceRows& sequence =
      *(std::ranges::upper_bound(batch, row, {}, &SequenceRows::first_row) - 1);
  return {sequence.first_position + row - sequence.first_row, sequence.pages};
}

void RopeRow(const RopeParams& params, int position, std::span<float> queries,
             std::span<float> keys) {
  const size_t pairs = params.frequencies.size();
  for (size_t i = 0; i < pairs; ++i) {
    // Models were trained with the angle rounded to single precision.
    const double angle = static_cast<float>(position) * params.frequencies[i];
    const float cosine = static_cast<float>(std::cos(angle)) * params.amplitude;
    const float sine = static_cast<float>(std::sin(angle)) * params.amplitude;
    const size_t first = params.adjacent_pairs ? 2 * i : i;
    const size_t second = first + (params.adjacent_pairs ? 1 : pairs);
    for (const std::span<float> heads : {queries, keys}) {
      for (size_t head = 0; head < heads.size(); head += params.head_dim) {
        const float a = heads[head + first];
        const float b = heads[head + second];
        heads[head + first] = a * cosine - b * sine;
        heads[head + second] = b * cosine + a * sine;
      }
    }
  }
}

void RouteRow(std::span<const float> logits, bool normalize,
              std::span<int32_t> experts, std::span<float> weights) {
  // An insertion sort, which yields distinct, valid ids even from NaNs.
  const int wanted = static_cast<int>(experts.size());
  for (int id = 0; id < std::ssize(logits); ++id) {
    int place = std::min(id, wanted);
    for (; place > 0 && logits[id] > logits[experts[place - 1]]; --place) {
      if (place < wanted) experts[place] = experts[place - 1];
    }
    if (place < wanted) experts[place] = id;
  }

  const auto mass = [&](float logit) {
    return static_cast<float>(std::exp(double{logit} - logits[experts[0]]));
  };
  float total = 0;
  if (normalize) {
    for (const int32_t id : experts) total += mass(logits[id]);
  } else {
    for (const float logit : logits) total += mass(logit);
  }
  for (int i = 0; i < wanted; ++i) {
    weights[i] = mass(logits[experts[i]]) / total;
  }
}

}  // namespace amoeba
