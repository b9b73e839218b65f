#ifndef AMOEBA_MODEL_SPEC_MODEL_PART_H_
#define AMOEBA_MODEL_SPEC_MODEL_PART_H_

#include <algorithm>
#include <cstdint>

#include "base/tensor.h"

namespace amoeba {

// A width that a tensor group cuts into runs of whole units, one for each rank.
// The last unit may be short.
struct Split {
  // The cut of a matrix's rows, which pads none of its parts if it can.
  static Split OfRows(int rows, int ranks) {
    return {rows, rows >= ranks * kPackRows ? kPackRows : 1};
  }

  // `rank` may be `ranks`, for the end.
  int First(int rank, int ranks) const {
    const int64_t units = CeilDiv(total, unit);
    return std::min(total, static_cast<int>(units * rank / ranks) * unit);
  }
  int Count(int rank, int ranks) const {
    return First(rank + 1, ranks) - First(rank, ranks);
  }

  int total = 0;
  int unit = 1;
};

// What one worker of a team holds of a model. The team is a pipeline of stages,
// each of which is a tensor group that shares a run of layers. The default is
// the whole model.
struct ModelPart {
  int32_t tensor_size = 1;
  int32_t tensor_rank = 0;
  int32_t stages = 1;
  int32_t stage = 0;
  // Both are 0 if there is one stage.
  int32_t first_layer = 0;
  int32_t end_layer = 0;

  int team_size() const { return tensor_size * stages; }
  // Its rank in the team.
  int seat() const { return stage * tensor_size + tensor_rank; }
  bool is_last_stage() const { return stage == stages - 1; }
  bool samples() const { return is_last_stage() && tensor_rank == 0; }
  bool Has(int layer) const {
    return stages == 1 || (layer >= first_layer && layer < end_layer);
  }

  int First(const Split& split) const {
    return split.First(tensor_rank, tensor_size);
  }
  int Count(const Split& split) const {
    return split.Count(tensor_rank, tensor_size);
  }
  Split OfRows(int rows) const { return Split::OfRows(rows, tensor_size); }

  bool operator==(const ModelPart&) const = default;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SPEC_MODEL_PART_H_
