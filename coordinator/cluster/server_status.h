#ifndef AMOEBA_COORDINATOR_CLUSTER_SERVER_STATUS_H_
#define AMOEBA_COORDINATOR_CLUSTER_SERVER_STATUS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "coordinator/scheduling/sequence.h"
#include "model/protocol/control.h"

namespace amoeba {

enum class ServerState : uint8_t {
  kLoading,
  kReady,
  kRecovering,
  kDraining,
  kFailed,
};

enum class WorkerState : uint8_t { kLoading, kJoining, kReady, kStandby };

constexpr const char* StateName(ServerState state) {
  constexpr std::array kNames = {"loading", "ready", "recovering", "draining",
                                 "failed"};
  return kNames[static_cast<size_t>(state)];
}

constexpr const char* StateName(WorkerState state) {
  constexpr std::array kNames = {"loading", "joining", "ready", "standby"};
  return kNames[static_cast<size_t>(state)];
}

struct WorkerStatus {
  WorkerState state = WorkerState::kLoading;
  Hello hello;
  Loaded loaded;
  CacheStats cache;
  std::string expert_places;  // As in its heartbeat.
  ModelPart part;
  int rank = -1;
  int experts = 0;
  int sequences = 0;
  int kv_pages_used = 0;
};

// A snapshot for the fronts; proto/inference.proto explains the fields.
struct ServerStatus {
  ServerState state = ServerState::kLoading;
  std::string detail;
  float loaded_fraction = 0;
  std::string instruction_set;
  bool has_encoder = false;
  int max_seq_length = 0;
  int64_t epoch = 0;
  int64_t placement_version = 0;
  int running_sequences = 0;
  int queued_sequences = 0;
  SchedulerCounts counts;
  int64_t steps = 0;
  absl::Duration step_time;
  absl::Duration worker_time;
  std::vector<WorkerStatus> workers;
  std::vector<int> experts_per_layer;
  int tensor_size = 1;
  int stages = 1;
  // Over all homes.
  struct {
    int64_t pages = 0;
    int64_t used = 0;
    int64_t prefix_blocks = 0;  // Of `kPageTokens`, that old prefixes may keep.
  } kv;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CLUSTER_SERVER_STATUS_H_
