// The messages between the coordinator and a worker, free of any wire format.
// Each struct has the members of its message in proto/worker.proto, in order.
//
//   worker                coordinator
//   Hello          ──►
//                  ◄──    Inquiry        ┐ only in a team
//   Verdict        ──►                   ┘
//                  ◄──    Welcome, or Dismissal
//   Loaded         ──►    (or Failure)   a team repeats these four
//                  ◄──    Regroup        ┐
//   Endpoint       ──►                   │ at each epoch
//                  ◄──    Formation      │
//   Formed         ──►                   ┘
//                  ◄──    Placement      after each Formed, and any move
//                  ◄──    StepPlan       ┐ to every rank, each step
//   StepResult     ──►                   ┘
//                  ◄──    KeepPages      between steps, with --prefix-dir
//
// Heartbeats and aborts travel apart from these, since they must pass a worker
// that is busy or stuck.
#ifndef AMOEBA_MODEL_PROTOCOL_CONTROL_H_
#define AMOEBA_MODEL_PROTOCOL_CONTROL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "base/cache_counters.h"
#include "base/tensor.h"
#include "model/protocol/placement.h"
#include "model/protocol/step_plan.h"
#include "model/spec/model_part.h"

namespace amoeba {

// Same bits depend on the five fields from `build` on.
struct Hello {
  std::string host;
  int64_t pid = 0;
  std::string device;
  int threads = 0;
  std::string build;
  std::string model_fingerprint;
  std::string backend;
  std::vector<std::string> instruction_sets;  // Those it can run, best first.
  KvType kv_type = KvType::kF16;
  int64_t budget_bytes = 0;       // Of the memory that computes.
  std::optional<ModelPart> held;  // Loaded for an earlier coordinator.
};

struct Loaded {
  int32_t kv_pages = 0;  // At least enough for one sequence of the most tokens.
  int32_t max_seq_length = 0;
  int32_t max_batch_tokens = 0;
  int32_t expert_slots = 0;
  int64_t budget_bytes = 0;
  std::string memory_plan;   // For people.
  int32_t spill_slots = 0;   // Each can keep a KV page outside the pool.
  int32_t prefix_pages = 0;  // Of `kv_pages`, for old prefixes; 0 is all.
  // How many pages it can keep on disk, and the names of those that it has
  // there, oldest first.
  int32_t disk_pages = 0;
  std::vector<std::string> names_on_disk;
  bool has_drafter = false;
  int32_t least_slots = 0;  // Of `expert_slots`, beside a full KV pool.
  // By layer, the experts that an earlier coordinator placed on it.
  std::vector<std::vector<int32_t>> shard;
};

// Answers an `Inquiry`: OK if the part fits.
struct Verdict {
  int64_t proposal = 0;
  absl::Status status;
};

// The worker cannot go on, and leaves.
struct Failure {
  absl::Status status;
};

// Reports the timed first exchange of an epoch.
struct Formed {
  int64_t epoch = 0;
  absl::Status status;
  std::vector<int32_t> unreachable_ranks;
};

struct StepResult {
  int64_t epoch = 0;
  int64_t step = 0;
  // `kAborted` means that a peer or the coordinator ended the step. Any other
  // error is this worker's own, and it can run further steps after a new epoch.
  absl::Status status;
  // One per `LogitRow`, in plan order. Of a team, only one worker has any.
  std::vector<SampledToken> samples;
  // Every few dozen steps, otherwise empty: the rows that each expert has run
  // on this worker since the last such report, as [layer][expert].
  std::vector<std::vector<int32_t>> expert_rows;
  int64_t run_micros = 0;  // From taking the plan to having this result.
  // The parts of that which the plan's saves and restores took.
  int64_t save_micros = 0;
  int64_t restore_micros = 0;
  // One of them failed, so none can be trusted. The step ran all the same, and
  // only the sequences that hold a restored page have wrong samples.
  bool moves_failed = false;
  // The parts of `run_micros` spent waiting for experts, and on the plan's
  // loads.
  int64_t stall_micros = 0;
  int64_t load_micros = 0;
  // Indices of the loads that were missing or damaged. The outcome is as with
  // `moves_failed`.
  std::vector<int32_t> failed_loads;
  std::vector<ModelDraft> drafts;
  // The drafter's part of `run_micros`, and what one drafted token took of it,
  // or 0 if that is unknown.
  int64_t draft_micros = 0;
  int64_t draft_token_micros = 0;
};

// Where the other ranks of an epoch reach this worker.
struct Endpoint {
  int64_t epoch = 0;
  std::string address;  // Opaque bytes of the activation transport.
};

using Report =
    std::variant<Hello, Loaded, Failure, Endpoint, Formed, StepResult, Verdict>;

// A worker that holds just this already keeps it, and its cached experts.
struct Welcome {
  std::string instruction_set;
  ModelPart part = {};
  int32_t max_seq_length = 0;  // If set, what the server has promised.
};

// Asks whether a `Welcome` would fit the worker's budgets. It changes nothing.
struct Inquiry {
  int64_t proposal = 0;
  Welcome welcome;
};

// The worker must leave: with an error if refused, and OK at shutdown.
struct Dismissal {
  absl::Status status;
};

// Opens an epoch. The worker drops its communicator and answers with a fresh
// `Endpoint`, so nothing sent in an earlier epoch can reach this one.
struct Regroup {
  int64_t epoch = 0;
  bool alone = false;  // The only rank needs no transport, nor an address.
};

struct Formation {
  int64_t epoch = 0;
  int32_t rank = 0;
  std::vector<std::string> addresses;  // Of each rank's `Endpoint`.
};

// Pages for the disk, where the last will last longest. One that is there
// already is not written again, and needs no page.
struct KeepPages {
  std::vector<NamedPage> pages;
};

using Command = std::variant<Welcome, Dismissal, Regroup, Formation, Placement,
                             StepPlan, KeepPages, Inquiry>;

struct CacheStats {
#define AMOEBA_COUNT(name) int64_t name = 0;
#define AMOEBA_TIME(name) int64_t name##_micros = 0;
  AMOEBA_CACHE_COUNTERS(AMOEBA_COUNT, AMOEBA_TIME)
#undef AMOEBA_COUNT
#undef AMOEBA_TIME
};

// Where a worker has an expert. The values are what `/status` shows.
enum class ExpertPlace : char {
  kElsewhere = '-',  // Not in its shard.
  kDisk = 'd',
  kMemory = 'm',
  kDevice = 'g',
};

struct Heartbeat {
  // Grows whenever the worker finishes a layer or reads weights, so a slow step
  // can be told from a stuck one.
  int64_t progress = 0;
  float loaded_fraction = 0;  // Of the weights that must load before serving.
  CacheStats cache;
  std::string expert_places;  // An `ExpertPlace` for each, layer after layer.
};

// Ends the step or formation, running or still to come, of every epoch up to
// and including `epoch`.
struct Abort {
  int64_t epoch = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_PROTOCOL_CONTROL_H_
