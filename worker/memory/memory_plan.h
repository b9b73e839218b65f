// Divides one worker's budgets among its parts, before anything is allocated.
#ifndef AMOEBA_WORKER_MEMORY_MEMORY_PLAN_H_
#define AMOEBA_WORKER_MEMORY_MEMORY_PLAN_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "model/spec/page_layout.h"

namespace amoeba {

// What the user asked of one worker. A zero leaves the choice to the plan.
struct MemoryRequest {
  int64_t budget_bytes = 0;  // Required. All the host memory of the process.
  // The workers that share this machine's --host-memory, for messages.
  int local_workers = 1;
  bool beside_coordinator = false;  // It and the launcher share that too.
  int64_t device_budget_bytes = 0;  // Required on a GPU, and otherwise ignored.
  // This worker's part of this machine's --device-memory, for messages.
  double device_share = 1;
  int max_seq_length = 0;
  int max_batch_size = 0;    // Sequences that should fit in the KV pool.
  int max_batch_tokens = 0;  // Rows in a step.
  int kv_pages = 0;          // For each group of layers.
  int expert_slots = 0;
  bool prefetch = true;
  // The most for KV pages that leave the pool: in host memory on a GPU, and
  // otherwise in a file. Here a zero means none.
  int64_t spill_bytes = 0;
  int disks = 1;  // That the weights are read from.
};

// What a worker on a GPU keeps in host memory, besides readers and host slots.
struct HostFootprint {
  int64_t runtime = 0;
  int64_t kv_page = 0;
  std::function<int64_t(int batch_tokens)> scratch;
};

// What a model's parts take on a worker, in bytes.
struct Footprint {
  int max_positions = 0;
  int experts = 0;      // Over all layers.
  int64_t runtime = 0;  // The program, its libraries and its bookkeeping.
  int64_t dense_weights = 0;
  int64_t expert_slot = 0;
  int64_t kv_page = 0;
  PageLayout layout;
  // A sequence also has pages for a source text of up to `max_seq_length`
  // tokens, which must fit in one step.
  bool has_encoder = false;
  int64_t reader = 0;  // One thread's staging buffers, always in host memory.
  std::function<int64_t(int batch_tokens)> scratch;
  // Set on a GPU, where the other figures are of device memory.
  std::optional<HostFootprint> host;
  // What this worker leaves of its host budget to the coordinator and launcher.
  int64_t front = 0;
};

struct MemoryPlan {
  int max_seq_length = 0;
  int max_batch_tokens = 0;
  int kv_pages = 0;
  int expert_slots = 0;  // In the memory that computes.
  int reader_threads = 0;
  int host_slots = 1;    // Only on a GPU, between the files and `expert_slots`.
  bool prefetch = true;  // Whether likely experts may take slots early.
  int spill_slots = 0;   // For KV pages that leave the pool.
  int prefix_pages = 0;  // Of `kv_pages`, for finished sequences; 0 is all.
  // Only on a CPU: the further expert slots that fit in an empty KV pool.
  int lent_slots = 0;
};

// Keeps every choice of `request`, and makes the others. If a budget is too
// small, the error gives the least that would do.
absl::StatusOr<MemoryPlan> PlanMemory(const Footprint& footprint,
                                      const MemoryRequest& request);

// The expert slots that fit while `kv_pages` of the pool are in use.
int SlotsBeside(const Footprint& footprint, const MemoryPlan& plan,
                int kv_pages);

// The parts of a plan that lie in one kind of memory.
struct MemoryUsage {
  int64_t dense_weights = 0;
  int64_t experts = 0;
  int64_t kv = 0;
  int64_t scratch = 0;
  int64_t runtime = 0;
  int64_t front = 0;

  int64_t total() const {
    return dense_weights + experts + kv + scratch + runtime + front;
  }
};

MemoryUsage HostUsage(const Footprint& footprint, const MemoryPlan& plan);
// All zeros without a GPU.
MemoryUsage DeviceUsage(const Footprint& footprint, const MemoryPlan& plan);

// A few lines for people.
std::string DescribePlan(const Footprint& footprint, const MemoryPlan& plan);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_MEMORY_MEMORY_PLAN_H_
