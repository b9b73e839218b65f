#include "model/memory_plan.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/sizes.h"
#include "base/tensor.h"

namespace amoeba {
namespace {

// The least that the plan chooses by itself.
constexpr int kLeastBatchTokens = 16;
constexpr int kLeastContext = 256;

// Longer steps gain little when the experts are resident, and delay decoding.
constexpr int kBatchTokens = 512;
// A context of this length comes before a second expert slot.
constexpr int kUsefulContext = 4096;
constexpr int kBatchSize = 64;
// Enough to keep a disk's queue filled.
constexpr int kReaderThreads = 4;

int PagesFor(int tokens) { return CeilDiv(int64_t{tokens}, kPageTokens); }

int64_t ScratchBytes(const Footprint& footprint, const MemoryPlan& plan) {
  return footprint.scratch(plan.max_batch_tokens) +
         plan.reader_threads * footprint.reader;
}

int OrElse(int requested, int otherwise) {
  return requested > 0 ? requested : otherwise;
}

absl::StatusOr<MemoryPlan> LeastPlan(const Footprint& footprint,
                                     const MemoryRequest& request) {
  if (request.max_seq_length > footprint.max_positions) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--max-seq-length is %d, but the model has only %d positions.",
        request.max_seq_length, footprint.max_positions));
  }
  const int pages = OrElse(
      request.kv_pages,
      PagesFor(OrElse(request.max_seq_length,
                      std::min(kLeastContext, footprint.max_positions))));
  if (pages < PagesFor(request.max_seq_length)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--max-seq-length %d needs %d KV pages, but --kv-pages is %d.",
        request.max_seq_length, PagesFor(request.max_seq_length), pages));
  }
  return MemoryPlan{
      .max_batch_tokens = OrElse(request.max_batch_tokens, kLeastBatchTokens),
      .kv_pages = pages,
      .expert_slots =
          std::min(OrElse(request.expert_slots, 1), footprint.experts),
      .reader_threads = 1};
}

absl::Status Refusal(const Footprint& footprint, const MemoryRequest& request,
                     const MemoryPlan& least) {
  constexpr int64_t kMiB = 1 << 20;
  const int64_t needed = PlannedBytes(footprint, least);
  const int64_t kv = least.kv_pages * footprint.kv_page;
  const int workers = request.local_workers;
  std::string message = absl::StrFormat(
      "the model needs at least %d MiB of host memory (%sdense weights %s, "
      "experts %s, KV %s, scratch %s, runtime %s), but --host-memory is %s. "
      "Raise it",
      CeilDiv(needed * workers, kMiB),
      workers > 1 ? absl::StrCat("for each of ", workers, " workers: ") : "",
      FormatSize(footprint.dense_weights),
      FormatSize(least.expert_slots * footprint.expert_slot), FormatSize(kv),
      FormatSize(ScratchBytes(footprint, least)), FormatSize(footprint.runtime),
      FormatSize(request.budget_bytes * workers));
  const int64_t pages =
      (request.budget_bytes - (needed - kv)) / footprint.kv_page;
  if (pages > 0 && request.kv_pages == 0) {
    absl::StrAppend(&message, ", or set --max-seq-length to ",
                    pages * kPageTokens, " or less");
  }
  return absl::ResourceExhaustedError(message + ".");
}

}  // namespace

int64_t PlannedBytes(const Footprint& footprint, const MemoryPlan& plan) {
  return footprint.runtime + footprint.dense_weights +
         ScratchBytes(footprint, plan) + plan.kv_pages * footprint.kv_page +
         plan.expert_slots * footprint.expert_slot;
}

absl::StatusOr<MemoryPlan> PlanMemory(const Footprint& footprint,
                                      const MemoryRequest& request) {
  ABSL_ASSIGN_OR_RETURN(MemoryPlan plan, LeastPlan(footprint, request));
  const auto spare = [&] {
    return request.budget_bytes - PlannedBytes(footprint, plan);
  };
  if (spare() < 0) return Refusal(footprint, request, plan);

  // Each part now grows from its least, within a share of what is spare.
  plan.reader_threads += static_cast<int>(
      std::min<int64_t>(kReaderThreads - 1, spare() / 8 / footprint.reader));
  if (request.max_batch_tokens == 0) {
    const int64_t most = footprint.scratch(kLeastBatchTokens) + spare() / 4;
    while (plan.max_batch_tokens < kBatchTokens &&
           footprint.scratch(2 * plan.max_batch_tokens) <= most) {
      plan.max_batch_tokens *= 2;
    }
  }

  const int longest = OrElse(request.max_seq_length, footprint.max_positions);
  const auto grow_kv = [&](int64_t bytes, int64_t most_pages) {
    if (request.kv_pages > 0) return;
    plan.kv_pages = static_cast<int>(std::max<int64_t>(
        plan.kv_pages, std::min({plan.kv_pages + bytes / footprint.kv_page,
                                 most_pages, int64_t{1} << 24})));
  };
  const int64_t full_batch =
      int64_t{PagesFor(longest)} * OrElse(request.max_batch_size, kBatchSize);
  grow_kv(spare() / 2, PagesFor(std::min(longest, kUsefulContext)));
  const int missing =
      request.expert_slots > 0 ? 0 : footprint.experts - plan.expert_slots;
  // Where experts must be offloaded anyway, batches still need some room.
  if (missing * footprint.expert_slot > spare()) {
    grow_kv(spare() / 8, full_batch);
  }
  plan.expert_slots += static_cast<int>(
      std::min<int64_t>(missing, spare() / footprint.expert_slot));
  grow_kv(spare(), full_batch);

  plan.max_seq_length = static_cast<int>(
      std::min<int64_t>(longest, int64_t{plan.kv_pages} * kPageTokens));
  return plan;
}

std::string DescribePlan(const Footprint& footprint, const MemoryPlan& plan) {
  const auto line = [](std::string_view part, int64_t bytes,
                       const std::string& detail = "") {
    return absl::StrFormat("%-14s %10s%s%s\n", part, FormatSize(bytes),
                           detail.empty() ? "" : "  ", detail);
  };
  return line("dense weights", footprint.dense_weights) +
         line("expert cache", plan.expert_slots * footprint.expert_slot,
              absl::StrFormat("%d of %d experts", plan.expert_slots,
                              footprint.experts)) +
         line("KV pages", plan.kv_pages * footprint.kv_page,
              absl::StrFormat("%d tokens, at most %d in a sequence",
                              int64_t{plan.kv_pages} * kPageTokens,
                              plan.max_seq_length)) +
         line("scratch", ScratchBytes(footprint, plan),
              absl::StrFormat("%d tokens a step", plan.max_batch_tokens)) +
         line("runtime", footprint.runtime) +
         line("total", PlannedBytes(footprint, plan));
}

}  // namespace amoeba
