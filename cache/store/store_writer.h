#ifndef AMOEBA_CACHE_STORE_STORE_WRITER_H_
#define AMOEBA_CACHE_STORE_STORE_WRITER_H_

#include <cstdint>
#include <filesystem>
#include <functional>

#include "absl/status/statusor.h"

namespace amoeba {

struct StoreOptions {
  int bits = 0;  // 8 or 4; 0 keeps the source's types.
  int threads = 1;
  // Gets the share that is done of the checking, and then of the writing.
  std::function<void(float)> on_progress = [](float) {};
};

struct PreparedStore {
  std::filesystem::path path;
  int64_t bytes = 0;          // Of its weights.
  int64_t bytes_written = 0;  // Of those, by this call.
};

// Makes the store of `checkpoint` in the folder `offload_dir` whole: writes
// every matrix that does not have its checksum yet, which also resumes and
// repairs. Waits for any other writer of the same store.
absl::StatusOr<PreparedStore> PrepareStore(
    const std::filesystem::path& checkpoint,
    const std::filesystem::path& offload_dir, const StoreOptions& options);

// Checks every sum of a finished store.
absl::StatusOr<PreparedStore> CheckStore(const std::filesystem::path& store,
                                         const StoreOptions& options);

}  // namespace amoeba

#endif  // AMOEBA_CACHE_STORE_STORE_WRITER_H_
