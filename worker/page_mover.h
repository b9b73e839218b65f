#ifndef AMOEBA_WORKER_PAGE_MOVER_H_
#define AMOEBA_WORKER_PAGE_MOVER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/backend.h"
#include "model/protocol/control.h"
#include "worker/memory/memory_plan.h"
#include "worker/spill_store.h"

namespace amoeba {

// Makes a plan's saves and restores, through a buffer of one page. Owns the
// spill slots. Not thread-safe.
class PageMover {
 public:
  // `pool` and `stream` outlive it.
  PageMover(const MemoryPlan& memory, std::unique_ptr<SpillStore> store,
            std::byte* pool, int64_t page_bytes, Stream& stream)
      : memory_(memory),
        store_(std::move(store)),
        pool_(pool),
        stream_(stream),
        buffer_(page_bytes) {}

  // Fills in what `result` says of the moves. A failure of the store is part of
  // that, and no error.
  absl::Status Run(const StepPlan& plan,
                   absl::FunctionRef<absl::Status()> on_progress,
                   StepResult& result);

 private:
  std::byte* Page(int32_t page) { return pool_ + page * std::ssize(buffer_); }

  const MemoryPlan memory_;
  const std::unique_ptr<SpillStore> store_;
  std::byte* const pool_;
  Stream& stream_;
  std::vector<std::byte> buffer_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_PAGE_MOVER_H_
