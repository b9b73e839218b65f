#ifndef AMOEBA_CACHE_TIERS_SLOT_MEMORY_H_
#define AMOEBA_CACHE_TIERS_SLOT_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kernels/backend.h"

namespace amoeba {

// The host memory of a cache's slots.
//
// Pinning takes about a second for every few GiB, and holds up the device's
// other calls. So for a device that has its own memory, slots are pinned a
// piece at a time, as they are first filled. A piece that the driver refuses to
// pin is ordinary memory, from which copies are slower.
class SlotMemory {
 public:
  static constexpr int64_t kPieceBytes = 128 << 20;

  // `backend` outlives it.
  static absl::StatusOr<std::unique_ptr<SlotMemory>> Create(
      Backend& backend, int slots, int64_t slot_bytes,
      int64_t piece_bytes = kPieceBytes);

  // Gives `slot` its memory, if it has none. Any thread may call it.
  absl::Status Prepare(int slot);

  // Without a device: returns the memory of the slots from `first` on to the
  // system, until they are next written.
  void ReleaseFrom(int first);

  // Only once `Prepare` has succeeded.
  std::byte* data(int slot) const {
    return pieces_[slot / piece_slots_].memory.get() +
           slot % piece_slots_ * slot_bytes_;
  }

 private:
  struct Piece {
    absl::Mutex mutex;
    Buffer memory;
  };

  SlotMemory(Backend& backend, int slots, int64_t slot_bytes, int piece_slots);

  Backend& backend_;
  const int slots_;
  const int64_t slot_bytes_;
  const int piece_slots_;
  std::vector<Piece> pieces_;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_TIERS_SLOT_MEMORY_H_
