#include "worker/memory/memory_plan.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/sizes.h"
#include "base/tensor.h"
#include "model/budget/front_share.h"

namespace amoeba {
namespace {

// The least that the plan chooses by itself.
constexpr int kLeastBatchTokens = 16;
constexpr int kLeastContext = 256;

// Longer steps gain little when the experts are resident, and delay decoding.
constexpr int kBatchTokens = 512;
// Otherwise each step of a prefill reads nearly all that are not.
constexpr int kOffloadBatchTokens = 4096;
// A context of this length comes before a second expert slot.
constexpr int kUsefulContext = 4096;
constexpr int kBatchSize = 64;
constexpr int kMostPages = 1 << 24;
// Host memory becomes resident as it is used, so old prefixes get only one of
// this many parts of the budget, and leave the rest to other programs.
constexpr int kPrefixShares = 8;
// Enough to keep a disk's queue filled.
constexpr int kReaderThreads = 4;
// When the device holds every expert, each passes through the host only once.
constexpr int kTransitSlots = 16;

// The KV pages in use, and the slots, may each end just inside a huge page.
constexpr int64_t kLoanSlackBytes = 4 << 20;

// The coordinator keeps an entry for each.
constexpr int kMostSpillSlots = 1 << 17;

MemoryUsage ComputeUsage(const Footprint& footprint, const MemoryPlan& plan) {
  return {footprint.dense_weights, plan.expert_slots * footprint.expert_slot,
          plan.kv_pages * footprint.kv_page,
          footprint.scratch(plan.max_batch_tokens), footprint.runtime};
}

int OrElse(int requested, int otherwise) {
  return requested > 0 ? requested : otherwise;
}

// The greatest number from `least` to `most` that `holds`, or else `least`.
int Greatest(int least, int most, const std::function<bool(int)>& holds) {
  while (least < most) {
    const int middle = most - (most - least) / 2;
    if (holds(middle)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

class Planner {
 public:
  Planner(const Footprint& footprint, const MemoryRequest& request)
      : footprint_(footprint), request_(request) {}

  absl::StatusOr<MemoryPlan> Plan() {
    ABSL_RETURN_IF_ERROR(CheckRequest());
    plan_ =
        LeastPlan(OrElse(request_.max_seq_length,
                         std::min(kLeastContext, footprint_.max_positions)));
    if (!Fits(plan_)) return Refusal();

    // Each part now grows from its least, within a share of what is spare.
    const int longest =
        OrElse(request_.max_seq_length, footprint_.max_positions);
    const int useful = std::min(longest, kUsefulContext);
    Grow(&MemoryPlan::reader_threads, kReaderThreads * request_.disks, 8);
    GrowSteps(std::max(kBatchTokens, footprint_.has_encoder ? useful : 0), 4);
    GrowKv(PagesFor(useful), 2);
    GrowSpill();
    const int64_t full_batch = int64_t{PagesFor(longest)} *
                               OrElse(request_.max_batch_size, kBatchSize);
    const bool offloads =
        request_.expert_slots > 0
            ? request_.expert_slots < footprint_.experts
            : !Fits(With(&MemoryPlan::expert_slots, footprint_.experts));
    if (offloads) GrowSteps(std::min(kOffloadBatchTokens, longest), 6);
    const bool lends =
        offloads && !footprint_.host && request_.expert_slots == 0;
    if (request_.expert_slots == 0) {
      // Where experts must be offloaded anyway, batches still need some room.
      if (offloads) GrowKv(full_batch, lends ? 2 : 8);
      Grow(&MemoryPlan::expert_slots, footprint_.experts, 1);
    }
    GrowKv(full_batch, 1);
    if (lends) {
      const int64_t idle =
          plan_.kv_pages * footprint_.kv_page - kLoanSlackBytes;
      plan_.lent_slots =
          static_cast<int>(std::max<int64_t>(idle, 0) / footprint_.expert_slot);
    }
    if (footprint_.host) {
      const bool all_fit = plan_.expert_slots >= footprint_.experts;
      Grow(&MemoryPlan::host_slots,
           all_fit ? std::min(kTransitSlots, footprint_.experts)
                   : footprint_.experts,
           1);
    } else if (request_.kv_pages == 0) {
      const int64_t share =
          request_.budget_bytes / kPrefixShares / footprint_.kv_page;
      const int64_t pages = std::max<int64_t>(share, PagesFor(useful));
      if (pages < plan_.kv_pages) plan_.prefix_pages = static_cast<int>(pages);
    }

    plan_.max_seq_length = Greatest(1, longest, [&](int tokens) {
      return PagesFor(tokens) <= plan_.kv_pages &&
             (!footprint_.has_encoder || tokens <= plan_.max_batch_tokens);
    });
    return plan_;
  }

 private:
  // What one sequence with a context of `tokens` may hold.
  int PagesFor(int tokens) const {
    return footprint_.layout.SequencePages(tokens,
                                           footprint_.has_encoder ? tokens : 0);
  }

  int groups() const {
    return static_cast<int>(footprint_.layout.groups.size());
  }

  absl::Status CheckRequest() const {
    const int context = request_.max_seq_length;
    if (context > footprint_.max_positions) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "--max-seq-length is %d, but the model has only %d positions.",
          context, footprint_.max_positions));
    }
    const int pages = CeilDiv(PagesFor(OrElse(context, 1)), groups());
    if (OrElse(request_.kv_pages, pages) < pages) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s needs %d KV pages, but --kv-pages is %d.",
          context > 0 ? absl::StrCat("--max-seq-length ", context)
                      : "the shortest sequence of this model",
          pages, request_.kv_pages));
    }
    if (footprint_.has_encoder &&
        OrElse(request_.max_batch_tokens, context) < context) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "this model reads a source text in one step, so --max-seq-length %d "
          "needs as many --max-batch-tokens, but those are %d.",
          context, request_.max_batch_tokens));
    }
    return absl::OkStatus();
  }

  MemoryPlan LeastPlan(int context) const {
    return {
        .max_batch_tokens = OrElse(
            request_.max_batch_tokens,
            std::max(kLeastBatchTokens, footprint_.has_encoder ? context : 0)),
        .kv_pages = OrElse(request_.kv_pages * groups(), PagesFor(context)),
        .expert_slots =
            std::max(1, std::min(request_.expert_slots, footprint_.experts)),
        .reader_threads = 1,
        .prefetch = request_.prefetch};
  }

  MemoryPlan With(int MemoryPlan::* part, int value) const {
    MemoryPlan plan = plan_;
    plan.*part = value;
    return plan;
  }

  // Whether `plan` takes, of each budget, at most one of `shares` parts of what
  // `plan_` leaves spare.
  bool Fits(const MemoryPlan& plan, int shares = 1) const {
    const auto within = [&](auto usage, int64_t budget) {
      const int64_t used = usage(footprint_, plan_).total();
      return usage(footprint_, plan).total() <= used + (budget - used) / shares;
    };
    return within(HostUsage, request_.budget_bytes) &&
           within(DeviceUsage, request_.device_budget_bytes);
  }

  void Grow(int MemoryPlan::* part, int most, int shares) {
    plan_.*part = Greatest(plan_.*part, most, [&](int value) {
      return Fits(With(part, value), shares);
    });
  }

  void GrowKv(int64_t most, int shares) {
    if (request_.kv_pages > 0) return;
    Grow(&MemoryPlan::kv_pages,
         static_cast<int>(std::min<int64_t>(most, kMostPages)), shares);
  }

  void GrowSpill() {
    if (request_.spill_bytes == 0) return;
    Grow(&MemoryPlan::spill_slots,
         static_cast<int>(std::min<int64_t>(
             request_.spill_bytes / footprint_.kv_page, kMostSpillSlots)),
         8);
  }

  // By doubling, since kernels work in tiles of rows.
  void GrowSteps(int most, int shares) {
    if (request_.max_batch_tokens > 0) return;
    int tokens = plan_.max_batch_tokens;
    while (tokens < most) {
      const int next = std::min(2 * tokens, most);
      if (!Fits(With(&MemoryPlan::max_batch_tokens, next), shares)) break;
      tokens = next;
    }
    plan_.max_batch_tokens = tokens;
  }

  absl::Status Refusal() const {
    std::vector<std::string> needs;
    const auto check = [&](std::string_view kind, const MemoryUsage& usage,
                           int64_t budget, double sharers) {
      if (usage.total() <= budget) return;
      const auto whole = [&](int64_t bytes) {
        return static_cast<int64_t>(
            std::ceil(static_cast<double>(bytes) * sharers));
      };
      int64_t least = whole(usage.total());
      std::string front;
      if (usage.front > 0) {
        least = LeastBudget(least, whole(budget));
        front = absl::StrCat(
            "; for the coordinator, ",
            FormatSize(least - whole(usage.total() - usage.front)));
      }
      needs.push_back(absl::StrFormat(
          "%d MiB of %s memory (%sdense weights %s, experts %s, KV %s, scratch "
          "%s, runtime %s%s), but --%s-memory is %s",
          CeilDiv(least, int64_t{1} << 20), kind,
          sharers > 1 ? absl::StrCat("for each of ", request_.local_workers,
                                     " workers: ")
                      : "",
          FormatSize(usage.dense_weights), FormatSize(usage.experts),
          FormatSize(usage.kv), FormatSize(usage.scratch),
          FormatSize(usage.runtime), front, kind, FormatSize(whole(budget))));
    };
    check("device", DeviceUsage(footprint_, plan_),
          request_.device_budget_bytes, 1 / request_.device_share);
    check("host", HostUsage(footprint_, plan_), request_.budget_bytes,
          request_.local_workers);
    std::string message = absl::StrCat(
        "the model needs at least ", absl::StrJoin(needs, ", and at least "),
        needs.size() > 1 ? ". Raise both" : ". Raise it");
    const int context =
        Greatest(0, OrElse(request_.max_seq_length, kLeastContext),
                 [&](int tokens) { return Fits(LeastPlan(tokens)); });
    if (context > 0) {
      absl::StrAppend(&message, ", or set --max-seq-length to ", context,
                      " or less");
    }
    return absl::ResourceExhaustedError(message + ".");
  }

  const Footprint& footprint_;
  const MemoryRequest& request_;
  MemoryPlan plan_;
};

}  // namespace

absl::StatusOr<MemoryPlan> PlanMemory(const Footprint& footprint,
                                      const MemoryRequest& request) {
  return Planner(footprint, request).Plan();
}

int SlotsBeside(const Footprint& footprint, const MemoryPlan& plan,
                int kv_pages) {
  if (plan.lent_slots == 0) return plan.expert_slots;
  const int64_t returned =
      CeilDiv(kv_pages * footprint.kv_page, footprint.expert_slot);
  return static_cast<int>(
      std::clamp<int64_t>(plan.expert_slots + plan.lent_slots - returned,
                          plan.expert_slots, footprint.experts));
}

MemoryUsage DeviceUsage(const Footprint& footprint, const MemoryPlan& plan) {
  return footprint.host ? ComputeUsage(footprint, plan) : MemoryUsage{};
}

MemoryUsage HostUsage(const Footprint& footprint, const MemoryPlan& plan) {
  const std::optional<HostFootprint>& host = footprint.host;
  MemoryUsage usage =
      host ? MemoryUsage{0, plan.host_slots * footprint.expert_slot,
                         plan.kv_pages * host->kv_page,
                         host->scratch(plan.max_batch_tokens), host->runtime}
           : ComputeUsage(footprint, plan);
  usage.front = footprint.front;
  usage.scratch += plan.reader_threads * footprint.reader;
  if (plan.spill_slots > 0) {
    // Pages pass through a buffer, and to a file also through the page cache.
    usage.kv += (1 + (host ? plan.spill_slots : 1)) * footprint.kv_page;
  }
  return usage;
}

std::string DescribePlan(const Footprint& footprint, const MemoryPlan& plan) {
  const auto line = [](std::string_view part, int64_t bytes,
                       const std::string& detail = "") {
    return absl::StrFormat("%-14s %10s%s%s\n", part, FormatSize(bytes),
                           detail.empty() ? "" : "  ", detail);
  };
  const auto slots = [&](int count) {
    return absl::StrFormat("%d of %d experts",
                           std::min(count, footprint.experts),
                           footprint.experts);
  };
  // In sequences of the greatest length, which matters for sliding windows.
  const auto tokens = [&](int64_t pages) {
    const int length = RoundUp(std::max(plan.max_seq_length, 1), kPageTokens);
    return pages * length / footprint.layout.TokenPages(length);
  };
  const std::string prefixes =
      plan.prefix_pages == 0
          ? ""
          : absl::StrFormat("; %s for old prefixes",
                            FormatSize(plan.prefix_pages * footprint.kv_page));
  const std::string loan =
      plan.lent_slots == 0
          ? ""
          : absl::StrFormat("; %d while the KV pages are empty",
                            SlotsBeside(footprint, plan, 0));
  const MemoryUsage host = HostUsage(footprint, plan);
  const MemoryUsage usage =
      footprint.host ? DeviceUsage(footprint, plan) : host;
  const std::string parts =
      line("dense weights", usage.dense_weights) +
      line("expert cache", usage.experts, slots(plan.expert_slots) + loan) +
      line("KV pages", usage.kv,
           absl::StrFormat("%d tokens, at most %d in a sequence%s",
                           tokens(plan.kv_pages), plan.max_seq_length,
                           prefixes)) +
      line("scratch", usage.scratch,
           absl::StrFormat("%d tokens a step", plan.max_batch_tokens)) +
      line("runtime", usage.runtime);
  const std::string spill =
      plan.spill_slots == 0
          ? ""
          : line("KV offload", plan.spill_slots * footprint.kv_page,
                 absl::StrFormat("%d tokens, %s", tokens(plan.spill_slots),
                                 footprint.host ? "part of the host runtime"
                                                : "in a file"));
  const std::string front = host.front == 0 ? ""
                                            : line("coordinator", host.front,
                                                   "and requests in flight");
  if (!footprint.host)
    return parts + front + line("total", usage.total()) + spill;
  return parts + line("device total", usage.total()) +
         line("host cache", host.experts, slots(plan.host_slots)) +
         line("host runtime", host.total() - host.experts - host.front) +
         front + line("host total", host.total()) + spill;
}

}  // namespace amoeba
