// The parts of `Coordinator` that describe its state.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "coordinator/cluster/coordinator.h"

namespace amoeba {

ServerState Coordinator::state() const {
  if (closed_ && !closed_->ok()) return ServerState::kFailed;
  if (draining_) return ServerState::kDraining;
  if (placed_ranks_.empty()) return ServerState::kLoading;
  return trouble_.empty() ? ServerState::kReady : ServerState::kRecovering;
}

std::string Coordinator::Detail() const {
  const auto present = std::ssize(roster_.members());
  switch (state()) {
    case ServerState::kFailed:
      return std::string(closed_->message());
    case ServerState::kDraining:
      return "shutting down";
    case ServerState::kLoading:
      if (present >= options_.workers) return "loading the model";
      return absl::StrCat("waiting for ", options_.workers - present, " of ",
                          options_.workers, " workers");
    case ServerState::kRecovering:
      return absl::StrCat(
          is_short_of_workers() || (!team_.enabled() && epoch_.ranks().empty())
              ? "waiting for a worker: "
              : "",
          trouble_);
    case ServerState::kReady:
      break;
  }
  return "";
}

absl::Status Coordinator::CheckAccepting() const {
  if (state() == ServerState::kReady || state() == ServerState::kRecovering) {
    return absl::OkStatus();
  }
  return absl::UnavailableError(
      absl::StrCat("The server is not ready for requests: ", Detail()));
}

ServerStatus Coordinator::status() const {
  ServerStatus status = {.state = state(),
                         .detail = Detail(),
                         .instruction_set = roster_.instruction_set(),
                         .has_encoder = roster_.has_encoder(),
                         .max_seq_length = max_seq_length(),
                         .epoch = epoch_.number(),
                         .placement_version = placement_.version,
                         .running_sequences = scheduler_.running(),
                         .queued_sequences = scheduler_.waiting(),
                         .counts = scheduler_.counts(),
                         .steps = committed_steps_,
                         .step_time = step_time_,
                         .worker_time = worker_time_};
  for (const std::vector<int32_t>& owners : placement_.owners)
    status.experts_per_layer.push_back(static_cast<int>(owners.size()));
  if (!team_.seats().empty()) {
    status.tensor_size = team_.seats().front().part.tensor_size;
    status.stages = team_.seats().front().part.stages;
  }
  float founders_loaded = 0;
  for (const auto& [id, member] : roster_.members()) {
    const Team::Seat* seat = team_.SeatOf(id);
    const WorkerId team_home = seat != nullptr ? team_home_ : 0;
    const Scheduler::HomeLoad load =
        scheduler_.load(team_.enabled() ? team_home : id);
    WorkerStatus worker = {
        .state = member.loaded ? WorkerState::kJoining : WorkerState::kLoading,
        .hello = member.hello,
        .loaded = member.loaded.value_or(Loaded{}),
        .cache = member.heartbeat.cache,
        .expert_places = member.heartbeat.expert_places,
        .part = seat != nullptr ? seat->part : ModelPart{},
        .sequences = load.sequences,
        .kv_pages_used = load.pages_used};
    // A worker may be ready before its next heartbeat says so.
    if (worker.cache.slots == 0)
      worker.cache.slots = worker.loaded.expert_slots;
    if (const auto it = std::ranges::find(placed_ranks_, id);
        it != placed_ranks_.end() && member.loaded) {
      worker.state = WorkerState::kReady;
      worker.rank = static_cast<int>(it - placed_ranks_.begin());
      for (int layer = 0; layer < std::ssize(placement_.owners); ++layer) {
        if (!worker.part.Has(layer)) continue;
        worker.experts += static_cast<int>(std::ranges::count(
            placement_.owners[layer], team_.enabled() ? 0 : worker.rank));
      }
    } else if (seat == nullptr && team_.complete() && team_.awaited().empty()) {
      worker.state = WorkerState::kStandby;
    }
    if (member.founder) {
      founders_loaded += member.loaded ? 1 : member.heartbeat.loaded_fraction;
    }
    status.workers.push_back(std::move(worker));
  }
  for (const WorkerStatus& worker : status.workers) {
    if (worker.rank < 0 || (team_.enabled() && worker.rank > 0)) continue;
    const Loaded& loaded = team_.enabled() ? team_loaded_ : worker.loaded;
    status.kv.pages += loaded.kv_pages;
    status.kv.used += worker.kv_pages_used;
    status.kv.prefix_blocks +=
        (loaded.prefix_pages > 0 ? loaded.prefix_pages : loaded.kv_pages) /
        page_groups_;
  }
  status.loaded_fraction =
      placed_ranks_.empty()
          ? founders_loaded / static_cast<float>(options_.workers)
          : 1;
  return status;
}

}  // namespace amoeba
