#ifndef AMOEBA_CACHE_STORE_STORE_READER_H_
#define AMOEBA_CACHE_STORE_STORE_READER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "base/checksum.h"
#include "cache/io/weight_reader.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// As `WeightReader::Open`, for a store. Reads of a matrix fail unless it has
// its checksum. Once one has passed, later ones cost nothing more.
absl::StatusOr<std::unique_ptr<WeightReader>> OpenStoreReader(
    const ModelSpec& stored, const WeightReader::Options& options);

// The start of each matrix's checksum. No other model's sums can then match.
inline Checksum BeginStoreSum(const ModelSpec& stored) {
  return Checksum(Checksum::Of(stored.fingerprint));
}

}  // namespace amoeba

#endif  // AMOEBA_CACHE_STORE_STORE_READER_H_
