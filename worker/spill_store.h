#ifndef AMOEBA_WORKER_SPILL_STORE_H_
#define AMOEBA_WORKER_SPILL_STORE_H_

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "absl/status/statusor.h"

namespace amoeba {

// Equal slots for KV pages that have left the pool. A slot takes room only once
// it is written, and nothing outlasts the store. Not thread-safe.
class SpillStore {
 public:
  static absl::StatusOr<std::unique_ptr<SpillStore>> InMemory(int slots);
  // The file has no name, and the page cache holds at most one slot of it. A
  // slot that does not read back as it was written is an error.
  static absl::StatusOr<std::unique_ptr<SpillStore>> InFolder(
      const std::filesystem::path& folder, int slots);

  virtual ~SpillStore() = default;

  // Every `page` has the same size. A slot must be written before it is read.
  virtual absl::Status Write(int slot, std::span<const std::byte> page) = 0;
  virtual absl::Status Read(int slot, std::span<std::byte> page) = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_SPILL_STORE_H_
