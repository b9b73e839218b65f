#ifndef AMOEBA_MODEL_MEMORY_PLAN_H_
#define AMOEBA_MODEL_MEMORY_PLAN_H_

#include <cstdint>

namespace amoeba {

// What the user asked of one worker. A zero leaves the choice to the plan.
struct MemoryRequest {
  int64_t budget_bytes = 0;  // Required. Covers the whole process.
  // The workers that share this machine's --host-memory, for messages.
  int local_workers = 1;
  int max_seq_length = 0;
  int max_batch_size = 0;    // Sequences that should fit in the KV pool.
  int max_batch_tokens = 0;  // Rows in a step.
  int kv_pages = 0;
  int expert_slots = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_MEMORY_PLAN_H_
