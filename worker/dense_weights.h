#ifndef AMOEBA_WORKER_DENSE_WEIGHTS_H_
#define AMOEBA_WORKER_DENSE_WEIGHTS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "cache/weight_reader.h"
#include "kernels/backend.h"
#include "model/model_spec.h"

namespace amoeba {

// These mirror model_spec.h. What the spec lacks has no data here.
struct AttentionWeights {
  const float* norm = nullptr;
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix output;
  const float* query_norm = nullptr;
  const float* key_norm = nullptr;
};

struct FfnWeights {
  const float* norm = nullptr;
  Matrix router;
};

struct LayerWeights {
  AttentionWeights attention;
  FfnWeights ffn;
};

// All weights but the experts'. They stay in device memory.
struct DenseWeights {
  static int64_t Bytes(const ModelSpec& spec);

  // Reads on `threads` threads, each with a staging buffer.
  static absl::StatusOr<DenseWeights> Load(const ModelSpec& spec,
                                           WeightReader& reader, int threads,
                                           Backend& backend, Stream& stream);

  Buffer memory;
  Matrix embedding;
  std::vector<LayerWeights> layers;
  const float* final_norm = nullptr;
  Matrix head;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_DENSE_WEIGHTS_H_
