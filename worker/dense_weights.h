#ifndef AMOEBA_WORKER_DENSE_WEIGHTS_H_
#define AMOEBA_WORKER_DENSE_WEIGHTS_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "cache/io/weight_reader.h"
#include "kernels/backend.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// All weights but the matrices of the cached experts. They stay in device
// memory, and are found by the very references that the spec holds.
class DenseWeights {
 public:
  static int64_t Bytes(const ModelSpec& spec);

  // What each thread pins besides, for a device that has its own memory.
  static int64_t PinnedBytes(const ModelSpec& spec);

  // Reads on `threads` threads, each with a staging buffer. `spec` outlives
  // the result.
  static absl::StatusOr<DenseWeights> Load(const ModelSpec& spec,
                                           WeightReader& reader, int threads,
                                           Backend& backend, Stream& stream);

  // Has `ref` stand for a matrix that another model holds.
  void Share(const WeightRef& ref, const Matrix& matrix) {
    places_[&ref] = matrix.data;
  }

  Matrix matrix(const WeightRef& ref) const {
    return {ref.shape, places_.at(&ref)};
  }
  const float* table(const WeightRef& ref) const {
    return reinterpret_cast<const float*>(places_.at(&ref));
  }
  // Null if there is none.
  const float* table(const std::optional<WeightRef>& ref) const {
    return ref ? table(*ref) : nullptr;
  }
  ExpertBiases biases(const ExpertSpec& expert) const {
    return {table(expert.gate_bias), table(expert.up_bias),
            table(expert.down_bias)};
  }

  // All `Bytes` of them.
  const std::byte* data() const { return memory_.get(); }

 private:
  Buffer memory_;
  absl::flat_hash_map<const WeightRef*, const std::byte*> places_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_DENSE_WEIGHTS_H_
