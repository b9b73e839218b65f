#include "cache/tiers/slot_memory.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "base/round.h"
#include "kernels/host_stream.h"

namespace amoeba {

absl::StatusOr<std::unique_ptr<SlotMemory>> SlotMemory::Create(
    Backend& backend, int slots, int64_t slot_bytes, int64_t piece_bytes) {
  const int64_t piece_slots =
      backend.device_memory()
          ? std::clamp<int64_t>(piece_bytes / std::max<int64_t>(slot_bytes, 1),
                                1, slots)
          : slots;
  auto memory = absl::WrapUnique(new SlotMemory(backend, slots, slot_bytes,
                                                static_cast<int>(piece_slots)));
  ABSL_RETURN_IF_ERROR(memory->Prepare(0));
  return memory;
}

SlotMemory::SlotMemory(Backend& backend, int slots, int64_t slot_bytes,
                       int piece_slots)
    : backend_(backend),
      slots_(slots),
      slot_bytes_(slot_bytes),
      piece_slots_(piece_slots),
      pieces_(CeilDiv(slots, piece_slots)) {}

void SlotMemory::ReleaseFrom(int first) {
  CHECK_EQ(piece_slots_, slots_);
  ReleaseHost(std::span(data(first), (slots_ - first) * slot_bytes_));
}

absl::Status SlotMemory::Prepare(int slot) {
  Piece& piece = pieces_[slot / piece_slots_];
  const absl::MutexLock lock(piece.mutex);
  if (piece.memory != nullptr) return absl::OkStatus();
  const int first = slot - slot % piece_slots_;
  const int64_t bytes = std::min(piece_slots_, slots_ - first) * slot_bytes_;
  absl::StatusOr<Buffer> memory = backend_.AllocatePinned(bytes);
  if (!memory.ok() && backend_.device_memory()) {
    LOG_FIRST_N(WARNING, 1) << memory.status().message()
                            << ". Part of the host's cache stays unpinned, "
                               "which slows its copies to the GPU.";
    memory = AllocateHost(bytes);
  }
  ABSL_ASSIGN_OR_RETURN(piece.memory, std::move(memory));
  return absl::OkStatus();
}

}  // namespace amoeba
