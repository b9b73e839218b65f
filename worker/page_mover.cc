#include "worker/page_mover.h"

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "glog/logging.h"
#include "worker/check_plan.h"

namespace amoeba {

absl::Status PageMover::Run(const StepPlan& plan,
                            absl::FunctionRef<absl::Status()> on_progress,
                            StepResult& result) {
  ABSL_RETURN_IF_ERROR(CheckMoves(plan, memory_));
  absl::Status stored;
  const absl::Time start = absl::Now();
  for (const auto& [page, slot] : plan.saves) {
    stream_.Download(Page(page), buffer_);
    ABSL_RETURN_IF_ERROR(stream_.Synchronize());
    stored = store_->Write(slot, buffer_);
    if (!stored.ok()) break;
    ABSL_RETURN_IF_ERROR(on_progress());
  }
  const absl::Time saved = absl::Now();
  for (const auto& [page, slot] : plan.restores) {
    if (stored.ok()) stored = store_->Read(slot, buffer_);
    stream_.Upload(buffer_, Page(page));
    ABSL_RETURN_IF_ERROR(stream_.Synchronize());
    ABSL_RETURN_IF_ERROR(on_progress());
  }
  result.save_micros = absl::ToInt64Microseconds(saved - start);
  result.restore_micros = absl::ToInt64Microseconds(absl::Now() - saved);
  result.moves_failed = !stored.ok();
  LOG_IF(WARNING, !stored.ok())
      << "KV offload pauses, and its pages are computed again: "
      << stored.message();
  return absl::OkStatus();
}

}  // namespace amoeba
