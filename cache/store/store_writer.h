#ifndef AMOEBA_CACHE_STORE_STORE_WRITER_H_
#define AMOEBA_CACHE_STORE_STORE_WRITER_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "cache/store/source_sums.h"

namespace amoeba {

struct PreparedStore {
  std::filesystem::path path;
  int64_t bytes = 0;          // Of its weights.
  int64_t bytes_written = 0;  // Of those, by this call.
};

struct Calibration {
  std::string id;  // Empty if there is none.
  // Adds to the `ImportanceFile` at a path.
  std::function<absl::Status(const std::filesystem::path&)> run;
};

// Makes the store of `checkpoint`, which its user calls `name`, in the folder
// `offload_dir` whole: writes every matrix that does not have the checksum of
// the source's yet, which also resumes and repairs. Waits for any other writer
// of the same store, and leaves a finished store of other weights alone. A
// store that is there keeps its types and its calibration.
absl::StatusOr<PreparedStore> PrepareStore(
    const std::filesystem::path& checkpoint, const std::string& name,
    const std::filesystem::path& offload_dir, const StoreOptions& options,
    const Calibration& calibration = {});

// Checks every sum of a finished store.
absl::StatusOr<PreparedStore> CheckStore(const std::filesystem::path& store,
                                         const StoreOptions& options);

}  // namespace amoeba

#endif  // AMOEBA_CACHE_STORE_STORE_WRITER_H_
