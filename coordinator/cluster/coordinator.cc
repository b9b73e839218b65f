#include "coordinator/cluster/coordinator.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "coordinator/cluster/sharding.h"
#include "glog/logging.h"
#include "model/checkpoint/weights_id.h"
#include "model/spec/page_layout.h"

namespace amoeba {
namespace {

using Phase = Epoch::Phase;

constexpr int kMaxBlindRetries = 3;

std::vector<int> ExpertsPerLayer(const ModelSpec& spec) {
  std::vector<int> experts;
  experts.reserve(spec.layers.size());
  for (const LayerSpec& layer : spec.layers) {
    experts.push_back(static_cast<int>(layer.ffn.experts.size()));
  }
  return experts;
}

absl::Status Named(const Hello& hello, const absl::Status& reason) {
  return {reason.code(),
          absl::StrCat(WorkerName(hello), " ", reason.message())};
}

absl::Status Overdue(std::string_view what, absl::Duration timeout) {
  return absl::UnavailableError(
      absl::StrCat(what, " for ", absl::FormatDuration(timeout)));
}

}  // namespace

Coordinator::Coordinator(const ModelSpec& spec, Options options,
                         Environment& environment)
    : options_(std::move(options)),
      environment_(environment),
      vocab_size_(spec.vocab_size),
      page_groups_(static_cast<int>(PageLayout(spec).groups.size())),
      roster_({.build = options_.build,
               .model_fingerprint = spec.fingerprint,
               .founders = options_.workers,
               .max_seq_length = options_.max_seq_length,
               .layout = PageLayout(spec),
               .has_encoder = spec.encoder.has_value(),
               .check_weights = options_.check_weights}),
      scheduler_(
          {options_.max_batch_size, options_.prefix_cache, options_.speculation,
           absl::ToInt64Microseconds(options_.pace)},
          PageLayout(spec)),
      rebalancer_(options_.rebalancing, ExpertsPerLayer(spec)),
      team_(spec, options_.team),
      ticked_at_(environment.Now()),
      staffed_at_(ticked_at_) {
  for (const int experts : ExpertsPerLayer(spec)) {
    placement_.owners.emplace_back(experts, kNoRank);
  }
}

void Coordinator::OnReport(WorkerId worker, Report report) {
  if (Member* member = roster_.Find(worker)) {
    std::visit([&](auto& kind) { Handle(*member, std::move(kind)); }, report);
  } else if (const auto* hello = std::get_if<Hello>(&report)) {
    Greet(worker, *hello);
  }
  Advance();
}

void Coordinator::OnHeartbeat(WorkerId worker, const Heartbeat& heartbeat) {
  Member* member = roster_.Find(worker);
  if (member == nullptr) return;
  member->heard_at = environment_.Now();
  if (heartbeat.progress > member->heartbeat.progress) {
    member->progressed_at = member->heard_at;
  }
  member->heartbeat = heartbeat;
}

void Coordinator::OnDisconnect(WorkerId worker) {
  Evict(worker, absl::UnavailableError("exited or lost its connection"));
  Advance();
}

void Coordinator::Submit(std::vector<SequenceRequest> requests) {
  const SequenceId batch = requests.empty() ? 0 : requests.front().id;
  for (SequenceRequest& request : requests) {
    request.batch = batch;
    // A checkpoint may name an end token that its model cannot write.
    std::erase_if(request.stop_tokens, [&](int32_t token) {
      return token < 0 || token >= vocab_size_;
    });
    scheduler_.Add(std::move(request));
  }
  Advance();
}

void Coordinator::Shutdown() {
  Drain();
  Advance();  // Sends the last pages to keep.
  if (!closed_) Close(absl::OkStatus());
}

void Coordinator::Greet(WorkerId worker, const Hello& hello) {
  if (closed_) return environment_.Send(worker, Dismissal{*closed_});
  const absl::Time now = environment_.Now();
  if (const absl::Status status = roster_.Admit(worker, hello, now);
      !status.ok()) {
    const absl::Status refusal = Named(hello, status);
    LOG_IF(WARNING, !IsWeightsUndecided(status)) << refusal.message();
    return environment_.Send(worker, Dismissal{refusal});
  }
  greeted_at_ = now;
}

void Coordinator::Staff() {
  const std::string& set = roster_.instruction_set();
  if (set.empty()) return;
  const absl::Time now = environment_.Now();
  if (team_.enabled()) {
    for (const auto& [id, part] : team_.Propose(roster_.members(), now))
      environment_.Send(
          id, Inquiry{team_.proposal(), {set, part, max_seq_length()}});
    return;
  }
  for (auto& [id, member] : roster_.members()) {
    if (std::exchange(member.welcomed, true)) continue;
    member.progressed_at = now;
    environment_.Send(id, Welcome{set});
  }
}

void Coordinator::Handle(Member& member, const Verdict& verdict) {
  const Team::Outcome outcome = team_.Record(member.id, verdict);
  if (outcome == Team::Outcome::kAdopted) AdoptSeats();
  if (outcome == Team::Outcome::kUnfit) Handle(member, Failure{verdict.status});
  LOG_IF(WARNING, outcome == Team::Outcome::kDeclined)
      << "The model cannot be divided among these workers. For "
      << WorkerName(member.hello) << ", " << verdict.status.message();
}

void Coordinator::AdoptSeats() {
  if (!steps_.empty()) scheduler_.Interrupt();
  BreakEpoch(trouble_.empty() && !placed_ranks_.empty()
                 ? "dividing the model again"
                 : trouble_);
  DisbandTeam();
  for (auto& [id, member] : roster_.members()) {
    const Team::Seat* seat = team_.SeatOf(id);
    member.loaded.reset();
    member.welcomed = seat != nullptr;
    member.founder &= member.welcomed;
    member.progressed_at = environment_.Now();
    if (seat == nullptr) continue;
    environment_.Send(
        id, Welcome{roster_.instruction_set(), seat->part, max_seq_length()});
  }
}

void Coordinator::DisbandTeam() {
  if (team_home_ != 0) scheduler_.RemoveHome(std::exchange(team_home_, 0));
}

void Coordinator::Handle(Member& member, const Hello& /*hello*/) {
  Evict(member.id, ProtocolError("said hello twice"));
}

void Coordinator::Handle(Member& member, Loaded loaded) {
  if (!member.welcomed || member.loaded) {
    return Evict(member.id, ProtocolError("loaded unasked"));
  }
  roster_.SetLoaded(member, std::move(loaded));
  if (max_seq_length() == 0) return;
  std::vector<std::pair<WorkerId, absl::Status>> verdicts;
  for (const auto& [id, other] : roster_.members()) {
    if (other.loaded) {
      verdicts.emplace_back(id, roster_.CheckCapacity(*other.loaded));
    }
  }
  for (const auto& [id, verdict] : verdicts) {
    if (!verdict.ok()) Evict(id, verdict);
  }
}

void Coordinator::Handle(Member& member, const Failure& failure) {
  const absl::Status& error = failure.status;
  Evict(member.id, {error.ok() ? absl::StatusCode::kUnknown : error.code(),
                    absl::StrCat("failed: ", error.message())});
}

void Coordinator::Handle(Member& member, const Endpoint& endpoint) {
  if (!epoch_.Record(member.id, endpoint)) return;
  waiting_since_ = environment_.Now();
  for (int32_t rank = 0; rank < std::ssize(epoch_.ranks()); ++rank) {
    environment_.Send(epoch_.ranks()[rank],
                      Formation{epoch_.number(), rank, epoch_.addresses()});
  }
}

void Coordinator::Handle(Member& member, const Formed& formed) {
  if (!epoch_.Record(member.id, formed)) return;
  if (epoch_.phase() == Phase::kFormed) return BeginServing();
  // An interruption alone mostly means that a loss is about to be noticed.
  if (!epoch_.has_evidence() && ++blind_retries_ <= kMaxBlindRetries) return;
  blind_retries_ = 0;
  Epoch::Culprit culprit = epoch_.FindCulprit();
  if (!culprit.accusers.empty()) {
    absl::StrAppend(
        &culprit.reason, " by ",
        absl::StrJoin(culprit.accusers, ", ",
                      [&](std::string* out, WorkerId id) {
                        out->append(WorkerName(roster_.Find(id)->hello));
                      }),
        ". Workers must be able to connect to each other directly.");
  }
  Evict(culprit.worker, absl::UnavailableError(culprit.reason));
}

void Coordinator::Advance() {
  if (std::ssize(steps_) == depth_ &&
      scheduler_.HoldsUpANewcomer(absl::ToInt64Microseconds(
          environment_.Now() - steps_.front().started_at))) {
    // Only the end of its epoch ends a step on all ranks.
    scheduler_.Interrupt();
    BreakEpoch("");
  }
  if (closed_) return;
  Staff();
  if (max_seq_length() == 0 || std::ssize(steps_) == depth_) return;
  std::vector<WorkerId> ranks = LoadedRanks();
  const bool changed = ranks != epoch_.ranks();
  if (epoch_.phase() == Phase::kFormed && !changed) {
    while (std::ssize(steps_) < depth_ && StartStep()) continue;
  } else if (epoch_.phase() == Phase::kFormed ||
             (epoch_.phase() == Phase::kOver && (changed || !ranks.empty()))) {
    OpenEpoch(std::move(ranks));
  }
}

std::vector<WorkerId> Coordinator::LoadedRanks() const {
  if (team_.enabled()) return team_.Ranks(roster_.members());
  std::vector<WorkerId> ranks;
  for (const auto& [id, member] : roster_.members()) {
    if (member.loaded) ranks.push_back(id);
  }
  return ranks;
}

void Coordinator::OpenEpoch(std::vector<WorkerId> ranks) {
  epoch_ = Epoch(epoch_.number() + 1, std::move(ranks));
  waiting_since_ = environment_.Now();
  Broadcast(Regroup{epoch_.number(), epoch_.ranks().size() == 1});
}

void Coordinator::BeginServing() {
  // Only now is it known who died in the step, and what the others said of it.
  scheduler_.Drop(std::exchange(trouble_, ""));
  blind_retries_ = 0;
  staffed_at_ = environment_.Now();

  std::vector<const Loaded*> workers;
  for (const WorkerId id : epoch_.ranks()) {
    const Member& member = *roster_.Find(id);
    workers.push_back(&*member.loaded);
    LOG_IF(INFO, std::ranges::count(placed_ranks_, id) == 0)
        << WorkerName(member.hello) << " joined";
  }
  const Loaded all = Combined(workers);
  max_rows_ = all.max_batch_tokens;
  scheduler_.set_has_drafter(all.has_drafter);
  team_.enabled() ? PlaceTeam(all) : PlaceShards();
  for (const WorkerId id : epoch_.ranks()) {
    Loaded& loaded = *roster_.Find(id)->loaded;
    loaded.names_on_disk = {};
    loaded.shard = {};
  }
  placed_ranks_ = epoch_.ranks();
  Broadcast(placement_);
}

void Coordinator::AddHome(WorkerId home, const Loaded& loaded) {
  scheduler_.AddHome(home, loaded.kv_pages, loaded.spill_slots,
                     loaded.prefix_pages,
                     DiskIndex(loaded.disk_pages, loaded.names_on_disk));
}

void Coordinator::PlaceShards() {
  std::vector<Shareholder> shareholders;
  speeds_.clear();
  for (const WorkerId id : epoch_.ranks()) {
    const Member& member = *roster_.Find(id);
    const Loaded& loaded = *member.loaded;
    Shareholder holder = {.weight = static_cast<double>(loaded.budget_bytes)};
    if (const auto it = std::ranges::find(placed_ranks_, id);
        it != placed_ranks_.end()) {
      holder.old_rank = static_cast<int32_t>(it - placed_ranks_.begin());
    } else {
      AddHome(id, loaded);
    }
    if (placed_ranks_.empty() && !loaded.shard.empty()) {
      holder.old_rank = static_cast<int32_t>(shareholders.size());
      Recall(loaded.shard, holder.old_rank, placement_);
    }
    shareholders.push_back(holder);
    speeds_.push_back(std::max(member.hello.threads, 1));
  }
  placement_ = Reshard(placement_, shareholders);
}

void Coordinator::PlaceTeam(const Loaded& loaded) {
  if (team_home_ == 0) AddHome(team_home_ = epoch_.number(), loaded);
  team_loaded_ = {.kv_pages = loaded.kv_pages,
                  .prefix_pages = loaded.prefix_pages};
  depth_ = team_.seats().front().part.stages;
  scheduler_.set_depth(depth_);
  ++placement_.version;
  placement_.pinned_experts = loaded.least_slots;
  for (std::vector<int32_t>& owners : placement_.owners)
    std::ranges::fill(owners, 0);
}

bool Coordinator::is_short_of_workers() const {
  return team_.enabled() ? !team_.complete() && team_.awaited().empty()
                         : roster_.members().empty();
}

void Coordinator::Tick() {
  const absl::Time now = environment_.Now();
  if (now - std::exchange(ticked_at_, now) > options_.heartbeat_timeout / 2) {
    // This process was the one that stood still, so silence proves nothing.
    waiting_since_ = now;
    for (Member& member : std::views::values(roster_.members())) {
      member.heard_at = member.progressed_at = now;
    }
  }
  CheckWorkers(now);
  CheckProgress(now);
  if (options_.restarted && !roster_.members().empty() &&
      now - greeted_at_ > options_.heartbeat_timeout)
    roster_.EndFounding();
  if (!is_short_of_workers()) staffed_at_ = now;
  if (scheduler_.waiting() > 0 && now - staffed_at_ > options_.worker_wait) {
    scheduler_.FailAll(absl::UnavailableError(absl::StrCat(
        roster_.members().empty() ? "No worker is left"
                                  : "Too few workers are left",
        ", and none has joined within ",
        absl::FormatDuration(options_.worker_wait), ": ", trouble_)));
  }
  Advance();
}

void Coordinator::CheckWorkers(absl::Time now) {
  std::vector<std::pair<WorkerId, absl::Status>> overdue;
  for (const auto& [id, member] : roster_.members()) {
    if (now - member.heard_at > options_.heartbeat_timeout) {
      overdue.emplace_back(
          id, Overdue("sent no heartbeat", options_.heartbeat_timeout));
    } else if (member.welcomed && !member.loaded &&
               now - member.progressed_at > options_.stall_timeout) {
      overdue.emplace_back(
          id, Overdue("made no progress in loading", options_.stall_timeout));
    } else if (std::ranges::count(team_.awaited(), id) > 0 &&
               now - std::max(member.progressed_at, team_.proposed_at()) >
                   2 * options_.stall_timeout) {
      // For longer, since it may be behind a step that is stuck.
      overdue.emplace_back(
          id, Overdue("did not answer", 2 * options_.stall_timeout));
    }
  }
  for (const auto& [id, reason] : overdue) Evict(id, reason);
}

// In a step, any rank may be waiting for any other, so a stall blames nobody.
// The one that is stuck shows itself by not answering in the next epoch.
void Coordinator::CheckProgress(absl::Time now) {
  const Phase phase = epoch_.phase();
  if (phase == Phase::kOver || (phase == Phase::kFormed && steps_.empty()))
    return;
  const absl::Duration timeout = phase == Phase::kConnecting
                                     ? options_.connect_timeout
                                     : options_.stall_timeout;
  absl::Time active_at = waiting_since_;
  for (const WorkerId id : epoch_.ranks()) {
    active_at = std::max(active_at, roster_.Find(id)->progressed_at);
  }
  if (now - active_at <= timeout) return;
  if (!steps_.empty()) {
    BreakEpoch(
        std::string(Overdue("no worker made progress", timeout).message()));
    LOG(WARNING) << trouble_ << "; running the step again";
  }
  for (const WorkerId id : epoch_.Awaited()) {
    Evict(id, Overdue("did not join the first exchange", timeout));
  }
}

void Coordinator::Evict(WorkerId worker, const absl::Status& reason) {
  const Member* member = roster_.Find(worker);
  if (member == nullptr) return;
  const absl::Status status = Named(member->hello, reason);
  if (member->founder && placed_ranks_.empty() && !options_.restarted)
    return Close(status);
  LOG(WARNING) << status.message();
  if (epoch_.RankOf(worker)) BreakEpoch(std::string(status.message()));
  environment_.Send(worker, Dismissal{status});
  if (!team_.enabled()) scheduler_.RemoveHome(worker);
  if (team_.Remove(worker, environment_.Now())) DisbandTeam();
  roster_.Remove(worker);
}

void Coordinator::BreakEpoch(std::string cause) {
  trouble_ = std::move(cause);
  if (epoch_.phase() == Phase::kOver) return;
  epoch_.End();
  steps_.clear();
  for (const WorkerId id : epoch_.ranks()) {
    environment_.Send(id, Abort{epoch_.number()});
  }
}

void Coordinator::Close(const absl::Status& status) {
  closed_ = status;
  BreakEpoch("");
  scheduler_.FailAll(
      absl::UnavailableError("The server shut down before the request ended."));
  for (const auto& entry : std::exchange(roster_.members(), {})) {
    environment_.Send(entry.first, Dismissal{status});
  }
}

void Coordinator::Broadcast(const Command& command) {
  for (const WorkerId id : epoch_.ranks()) environment_.Send(id, command);
}

}  // namespace amoeba
