// Where a store keeps each weight. That follows from the source's `ModelSpec`
// alone, so a store has no table of offsets. docs/offload.md has the format.
#ifndef AMOEBA_MODEL_CHECKPOINT_STORE_LAYOUT_H_
#define AMOEBA_MODEL_CHECKPOINT_STORE_LAYOUT_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "model/spec/model_spec.h"

namespace amoeba {

inline constexpr const char* kStoreWeights = "weights.dat";
inline constexpr const char* kStoreSums = "weights.sums";

// The fingerprint of a store, and its name in an offload folder. Here and
// below, `bits` is 2 to 6, 8, or 0 for the source's own types.
std::string StoreName(const std::string& source_fingerprint, int bits);

// The matrices and tables of a model, in the order of a store.
std::vector<const WeightRef*> WeightsInOrder(const ModelSpec& spec);

// Whether a new store's scales are searched for. Those of a store of version 1
// are not, whatever its bits.
constexpr bool IsFitted(int bits) { return bits != 0 && bits != 8; }

// A new store has the lowest version that has its types, so that earlier
// releases open it if they can.
constexpr int StoreVersion(int bits) {
  if (!IsFitted(bits)) return 1;
  return bits >= 4 ? 2 : 3;
}

// `source` as the store in `folder` holds it.
ModelSpec LayOutStore(ModelSpec source, int bits, int version,
                      const std::filesystem::path& folder);

// The size of the weights file of what `LayOutStore` gave.
int64_t StoredBytes(const ModelSpec& stored);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_CHECKPOINT_STORE_LAYOUT_H_
