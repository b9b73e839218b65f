#include "coordinator/cluster/coordinator.h"

#include <algorithm>
#include <limits>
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

bool IsWithinVocabulary(const StepResult& result, int vocab_size) {
  for (const ModelDraft& draft : result.drafts) {
    for (const DraftedToken& drafted : draft.tokens) {
      if (drafted.token < 0 || drafted.token >= vocab_size) return false;
    }
  }
  return std::ranges::all_of(result.samples, [&](const SampledToken& sample) {
    return sample.token >= SampledToken::kNotFinite &&
           sample.token < vocab_size;
  });
}

absl::Status ProtocolError(std::string_view what) {
  return absl::InternalError(absl::StrCat("broke the protocol: it ", what));
}

}  // namespace

Coordinator::Coordinator(const ModelSpec& spec, Options options,
                         Environment& environment)
    : options_(std::move(options)),
      environment_(environment),
      vocab_size_(spec.vocab_size),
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
      ticked_at_(environment.Now()) {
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
  if (roster_.instruction_set().empty()) return;
  for (auto& [id, member] : roster_.members()) {
    if (std::exchange(member.welcomed, true)) continue;
    member.progressed_at = now;
    environment_.Send(id, Welcome{roster_.instruction_set()});
  }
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

void Coordinator::Handle(Member& member, StepResult result) {
  const std::optional<int32_t> rank = epoch_.RankOf(member.id);
  if (result.step != last_step_ || !rank) return;
  const bool current = step_ && result.epoch == epoch_.number();
  if (!result.status.ok() && !absl::IsAborted(result.status) &&
      (current || !trouble_.empty())) {
    // This may come after the epoch has ended, behind the reports of the peers
    // that it interrupted. It is still the cause to name.
    trouble_ = absl::StrCat(WorkerName(member.hello),
                            " failed a step: ", result.status.message());
    LOG(WARNING) << trouble_;
    if (current) BreakEpoch(trouble_);
    return;
  }
  if (!current) return;
  if (!result.status.ok()) {
    return BreakEpoch(absl::StrCat(WorkerName(member.hello),
                                   " was cut off: ", result.status.message()));
  }
  if (step_->samples_due[*rank] != result.samples.size() ||
      !IsWithinVocabulary(result, vocab_size_)) {
    return Evict(member.id,
                 ProtocolError("sent tokens that do not fit its plan"));
  }
  step_->samples_due[*rank].reset();
  step_->results[*rank] = std::move(result);
  if (std::ranges::none_of(step_->samples_due,
                           [](const auto& due) { return due.has_value(); })) {
    CommitStep();
  }
}

void Coordinator::Advance() {
  if (step_ && scheduler_.HoldsUpANewcomer(absl::ToInt64Microseconds(
                   environment_.Now() - step_->started_at))) {
    // Only the end of its epoch ends a step on all ranks.
    scheduler_.Interrupt();
    BreakEpoch("");
  }
  if (closed_ || max_seq_length() == 0 || step_) return;
  const auto loaded = std::ranges::count_if(
      std::views::values(roster_.members()),
      [](const Member& member) { return member.loaded.has_value(); });
  const bool changed = loaded != std::ssize(epoch_.ranks());
  if (epoch_.phase() == Phase::kFormed) {
    changed ? OpenEpoch() : StartStep();
  } else if (epoch_.phase() == Phase::kOver && (changed || loaded > 0)) {
    OpenEpoch();
  }
}

void Coordinator::OpenEpoch() {
  std::vector<WorkerId> ranks;
  for (const auto& [id, member] : roster_.members()) {
    if (member.loaded) ranks.push_back(id);
  }
  epoch_ = Epoch(epoch_.number() + 1, std::move(ranks));
  waiting_since_ = environment_.Now();
  Broadcast(Regroup{epoch_.number(), epoch_.ranks().size() == 1});
}

void Coordinator::BeginServing() {
  // Only now is it known who died in the step, and what the others said of it.
  scheduler_.Drop(std::exchange(trouble_, ""));
  blind_retries_ = 0;
  staffed_at_ = environment_.Now();

  std::vector<Shareholder> shareholders;
  speeds_.clear();
  max_rows_ = std::numeric_limits<int>::max();
  bool has_drafter = false;
  for (const WorkerId id : epoch_.ranks()) {
    Member& member = *roster_.Find(id);
    Loaded& loaded = *member.loaded;
    Shareholder& holder = shareholders.emplace_back();
    holder.weight = static_cast<double>(loaded.budget_bytes);
    if (const auto it = std::ranges::find(placed_ranks_, id);
        it != placed_ranks_.end()) {
      holder.old_rank = static_cast<int32_t>(it - placed_ranks_.begin());
    } else {
      scheduler_.AddHome(id, loaded.kv_pages, loaded.spill_slots,
                         loaded.prefix_pages,
                         DiskIndex(loaded.disk_pages,
                                   std::exchange(loaded.names_on_disk, {})));
      LOG(INFO) << WorkerName(member.hello) << " joined";
    }
    speeds_.push_back(std::max(member.hello.threads, 1));
    max_rows_ = std::min(max_rows_, loaded.max_batch_tokens);
    has_drafter |= loaded.has_drafter;
  }
  scheduler_.set_has_drafter(has_drafter);
  placed_ranks_ = epoch_.ranks();
  placement_ = Reshard(placement_, shareholders);
  Broadcast(placement_);
}

void Coordinator::StartStep() {
  waiting_since_ = environment_.Now();
  for (size_t rank = 0; KeepPages& keep : scheduler_.TakePagesToKeep()) {
    if (!keep.pages.empty())
      environment_.Send(epoch_.ranks()[rank], std::move(keep));
    ++rank;
  }
  std::vector<StepPlan> plans = scheduler_.Plan(max_rows_);
  if (plans.empty()) return;
  Step& step = step_.emplace();
  step.started_at = waiting_since_;
  step.results.resize(plans.size());
  ++last_step_;
  for (size_t rank = 0; rank < plans.size(); ++rank) {
    StepPlan& plan = plans[rank];
    plan.epoch = epoch_.number();
    plan.step = last_step_;
    plan.placement_version = placement_.version;
    size_t samples = 0;
    for (const SequenceChunk& chunk : plan.chunks) {
      samples += chunk.logit_rows.size();
    }
    step.samples_due.emplace_back(samples);
    environment_.Send(epoch_.ranks()[rank], std::move(plan));
  }
}

void Coordinator::CommitStep() {
  int64_t slowest_micros = 0;
  for (const StepResult& result : step_->results) {
    slowest_micros = std::max(slowest_micros, result.run_micros);
    rebalancer_.Observe(result.expert_rows);
  }
  scheduler_.Commit(step_->results);
  if (rebalancer_.AfterStep(speeds_, placement_)) Broadcast(placement_);
  ++committed_steps_;
  worker_time_ += absl::Microseconds(slowest_micros);
  step_time_ += environment_.Now() - step_->started_at;
  step_.reset();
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
  if (!roster_.members().empty()) staffed_at_ = now;
  if (roster_.members().empty() && scheduler_.waiting() > 0 &&
      now - staffed_at_ > options_.worker_wait) {
    scheduler_.FailAll(absl::UnavailableError(absl::StrCat(
        "No worker is left, and none has joined within ",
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
    }
  }
  for (const auto& [id, reason] : overdue) Evict(id, reason);
}

// In a step, any rank may be waiting for any other, so a stall blames nobody.
// The one that is stuck shows itself by not answering in the next epoch.
void Coordinator::CheckProgress(absl::Time now) {
  const Phase phase = epoch_.phase();
  if (phase == Phase::kOver || (phase == Phase::kFormed && !step_)) return;
  const absl::Duration timeout = phase == Phase::kConnecting
                                     ? options_.connect_timeout
                                     : options_.stall_timeout;
  absl::Time active_at = waiting_since_;
  for (const WorkerId id : epoch_.ranks()) {
    active_at = std::max(active_at, roster_.Find(id)->progressed_at);
  }
  if (now - active_at <= timeout) return;
  if (step_) {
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
  if (member->founder && placed_ranks_.empty()) return Close(status);
  LOG(WARNING) << status.message();
  if (epoch_.RankOf(worker)) BreakEpoch(std::string(status.message()));
  environment_.Send(worker, Dismissal{status});
  scheduler_.RemoveHome(worker);
  roster_.Remove(worker);
}

void Coordinator::BreakEpoch(std::string cause) {
  trouble_ = std::move(cause);
  if (epoch_.phase() == Phase::kOver) return;
  epoch_.End();
  step_.reset();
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
