// Passes over all the matrices of a model, as a store has them.
#ifndef AMOEBA_CACHE_STORE_SOURCE_SUMS_H_
#define AMOEBA_CACHE_STORE_SOURCE_SUMS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <stop_token>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/checksum.h"
#include "cache/io/weight_reader.h"
#include "model/spec/model_spec.h"

namespace amoeba {

struct StoreOptions {
  int bits = 0;  // 0 keeps the source's types.
  int threads = 1;
  // Gets the share that is done of each pass.
  std::function<void(float)> on_progress = [](float) {};
  std::stop_token stop;
};

// Calls `task` with each index below `count` and a staging buffer for `spec`,
// on several threads, until it fails.
absl::Status ForEachIndex(
    size_t count, const ModelSpec& spec, const StoreOptions& options,
    absl::FunctionRef<absl::Status(size_t, std::span<std::byte>)> task);

// Receives the bytes of a matrix from `offset` on.
using MatrixSink =
    absl::FunctionRef<absl::Status(int64_t offset, std::span<const std::byte>)>;

// Gives `from` to `sink` in blocks of `type`, and returns their checksum, which
// starts as `sum`. `importance` is empty, or the matrix's in an
// `ImportanceFile`.
absl::StatusOr<uint64_t> ConvertMatrix(WeightReader& reader,
                                       const WeightRef& from,
                                       std::span<std::byte> staging,
                                       WeightType type,
                                       std::span<const float> importance,
                                       Checksum sum, MatrixSink sink);

// The checksums that a store of `source` would have, if it is not fitted. Reads
// every weight.
absl::StatusOr<std::vector<uint64_t>> SumSource(const ModelSpec& source,
                                                WeightReader& reader,
                                                const StoreOptions& options);

}  // namespace amoeba

#endif  // AMOEBA_CACHE_STORE_SOURCE_SUMS_H_
