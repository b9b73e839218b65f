// Divides a model among the workers of a team.
#ifndef AMOEBA_MODEL_SPEC_DIVISION_H_
#define AMOEBA_MODEL_SPEC_DIVISION_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "model/spec/model_part.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// The ways in which a model can be divided.
class Divisions {
 public:
  explicit Divisions(const ModelSpec& spec);

  // The error says which sizes would do.
  absl::Status Check(int tensor_size, int stages) const;

  // The parts of a team, by seat, for sizes that `Check` accepts. There is a
  // stage for each of `budgets`, and it holds about that share of the weights.
  std::vector<ModelPart> Parts(int tensor_size,
                               std::span<const int64_t> budgets) const;

 private:
  int most_ranks_;
  // With the embedding in the first, and the head in the last.
  std::vector<int64_t> layer_bytes_;
};

// For a part that comes from a peer.
absl::Status CheckPart(const ModelSpec& whole, const ModelPart& part);

// The model as the worker that holds `part` runs it. Layers of other stages
// keep their places, and are empty. A tensor rank has some rows of each large
// matrix, the experts' included, and its own attention heads if those divide.
ModelSpec Divide(const ModelSpec& whole, const ModelPart& part);

// Such as "layers 0 to 11, tensor rank 1 of 2".
std::string Describe(const ModelPart& part);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SPEC_DIVISION_H_
