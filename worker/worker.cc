#include "worker/worker.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "model/spec/division.h"
#include "worker/check_plan.h"

namespace amoeba {
namespace {

constexpr int kStepsPerLoadReport = 32;

}  // namespace

Worker::Worker(const ModelSpec& spec, Transport& transport, Options options)
    : spec_(spec), transport_(transport), options_(std::move(options)) {}

void Worker::LoadEarly(const std::string& instruction_set) {
  Replace({instruction_set});
  early_ = std::async(std::launch::async, &HeldPart::Load, held_.get());
}

Hello Worker::StartSession(Hello hello) {
  OpenEpoch(-1);
  aborted_epoch_ = -1;
  welcomed_ = false;
  const MemoryRequest& memory = options_.memory;
  hello.budget_bytes = memory.device_budget_bytes > 0
                           ? memory.device_budget_bytes
                           : memory.budget_bytes;
  if (loaded_) {
    // So that streams which go on keep their bits.
    hello.instruction_sets = {held_->instruction_set()};
    hello.held = held_->spec().part;
  }
  return hello;
}

std::optional<Report> Worker::Handle(const Command& command) {
  if (!welcomed_ && !std::holds_alternative<Welcome>(command) &&
      !std::holds_alternative<Inquiry>(command) &&
      !std::holds_alternative<Dismissal>(command)) {
    return Failure{absl::FailedPreconditionError(
        "the coordinator must send a welcome before this command")};
  }
  return std::visit([this](const auto& each) { return On(each); }, command);
}

void Worker::OnAbort(const Abort& abort) {
  const absl::MutexLock lock(mutex_);
  aborted_epoch_ = std::max(aborted_epoch_.load(), abort.epoch);
  if (communicator_ != nullptr && epoch_ <= abort.epoch) communicator_->Abort();
}

Heartbeat Worker::heartbeat() const {
  const absl::MutexLock lock(mutex_);
  Heartbeat heartbeat = held_ != nullptr ? held_->heartbeat() : Heartbeat{};
  heartbeat.progress += work_done_ + transport_.progress();
  return heartbeat;
}

std::optional<Report> Worker::On(const Inquiry& inquiry) {
  const Welcome& welcome = inquiry.welcome;
  Verdict verdict = {inquiry.proposal, CheckPart(spec_, welcome.part)};
  if (verdict.status.ok() && !(loaded_ && held_->Serves(welcome)))
    verdict.status = HeldPart(spec_, welcome, transport_, options_).Plan();
  return verdict;
}

std::optional<Report> Worker::On(const Welcome& welcome) {
  OpenEpoch(epoch_);
  absl::StatusOr<Loaded> loaded = Hold(welcome);
  welcomed_ = loaded.ok();
  if (!loaded.ok()) return Failure{loaded.status()};
  return *std::move(loaded);
}

void Worker::Replace(const Welcome& welcome) {
  loaded_ = false;
  auto other = std::make_unique<HeldPart>(spec_, welcome, transport_, options_);
  {
    const absl::MutexLock lock(mutex_);
    if (held_ != nullptr) work_done_ += held_->heartbeat().progress;
    held_.swap(other);
  }
  other.reset();  // Outside the lock, which heartbeats need.
}

absl::StatusOr<Loaded> Worker::Hold(const Welcome& welcome) {
  ABSL_RETURN_IF_ERROR(CheckPart(spec_, welcome.part));
  if (early_.valid()) {
    absl::Status early = early_.get();
    if (!early.ok() && held_->Serves(welcome)) return early;
    loaded_ = early.ok();
  }
  if (!loaded_ || !held_->Serves(welcome)) {
    Replace(welcome);
    ABSL_RETURN_IF_ERROR(held_->Load());
    loaded_ = true;
  }
  return held_->Describe();
}

std::optional<Report> Worker::On(const Dismissal& /*dismissal*/) {
  return std::nullopt;
}

void Worker::OpenEpoch(int64_t epoch) {
  ranks_ = 0;
  placement_version_.reset();
  std::unique_ptr<Communicator> old;
  {
    const absl::MutexLock lock(mutex_);
    old = std::move(communicator_);
    epoch_ = epoch;
  }
  old.reset();  // Outside the lock, which heartbeats need.
}

std::optional<Report> Worker::On(const Regroup& regroup) {
  if (regroup.epoch <= epoch_) return std::nullopt;
  OpenEpoch(regroup.epoch);
  if (regroup.alone) return Endpoint{regroup.epoch};

  absl::StatusOr<std::unique_ptr<Communicator>> opened = transport_.Open();
  if (!opened.ok()) return Failure{opened.status()};
  Endpoint endpoint = {regroup.epoch, (*opened)->address()};
  const absl::MutexLock lock(mutex_);
  communicator_ = *std::move(opened);
  return endpoint;
}

std::optional<Report> Worker::On(const Formation& formation) {
  Formed formed = {formation.epoch, CheckEpoch(formation.epoch)};
  if (!formed.status.ok()) return formed;
  const auto ranks = static_cast<int>(formation.addresses.size());
  const ModelPart& part = held_->spec().part;
  const bool in_team = part.team_size() > 1;
  if (formation.rank < 0 || formation.rank >= ranks ||
      (in_team &&
       (formation.rank != part.seat() || ranks != part.team_size())) ||
      (ranks > 1 && communicator_ == nullptr)) {
    return Failure{absl::InvalidArgumentError(
        absl::StrCat("the coordinator sent a bad formation: rank ",
                     formation.rank, " of ", ranks))};
  }
  if (ranks > 1) {
    const absl::StatusOr<std::vector<int32_t>> silent = communicator_->Connect(
        formation.rank, formation.addresses, options_.connect_timeout);
    if (!silent.ok()) return Formed{formation.epoch, silent.status()};
    if (!silent->empty()) {
      return Formed{formation.epoch,
                    absl::UnavailableError(absl::StrCat(
                        "no answer from rank ", absl::StrJoin(*silent, ", "))),
                    *silent};
    }
  }
  rank_ = in_team ? 0 : formation.rank;
  ranks_ = in_team ? 1 : ranks;
  return formed;
}

std::optional<Report> Worker::On(const Placement& placement) {
  if (ranks_ == 0) return std::nullopt;  // For an epoch that did not form.
  const absl::Status valid = CheckPlacement(placement, ranks_, spec_);
  if (!valid.ok()) return Failure{valid};
  placement_version_ = placement.version;
  held_->Place(placement, rank_, ranks_, [this] { return Progress(epoch_); });
  return std::nullopt;
}

std::optional<Report> Worker::On(const StepPlan& plan) {
  const absl::Time start = absl::Now();
  StepResult result = {plan.epoch, plan.step};
  StepRunner& runner = held_->runner();
  const int64_t stalled = runner.cache().stats().stall_micros;
  result.status = RunStep(plan, result);
  result.stall_micros = runner.cache().stats().stall_micros - stalled;
  if (communicator_ != nullptr) {
    // Whatever came of a broken exchange, an error too, means nothing.
    if (absl::Status whole = communicator_->Verify(); !whole.ok()) {
      result.status = std::move(whole);
    }
  }
  if (!result.status.ok()) {
    // A device that has failed stays so until its process ends. The sequences
    // then go to the other workers, or wait for this one's replacement.
    if (absl::Status device = runner.stream().Synchronize(); !device.ok())
      return Failure{std::move(device)};
    result.samples.clear();
    // The next stage would take a later step's rows for this one's.
    if (runner.spec().part.stages > 1) OnAbort({plan.epoch});
  } else if (++steps_ % kStepsPerLoadReport == 0) {
    result.expert_rows = runner.forward().ffn().TakeExpertRows();
  }
  result.run_micros = absl::ToInt64Microseconds(absl::Now() - start);
  return result;
}

std::optional<Report> Worker::On(const KeepPages& keep) {
  absl::Status status = held_->Keep(keep, [this] { ++work_done_; });
  if (status.ok()) return std::nullopt;
  return Failure{std::move(status)};
}

absl::Status Worker::RunStep(const StepPlan& plan, StepResult& result) {
  ABSL_RETURN_IF_ERROR(CheckEpoch(plan.epoch));
  if (placement_version_ != plan.placement_version ||
      std::ssize(plan.rank_rows) != ranks_) {
    return absl::FailedPreconditionError(absl::StrCat(
        "step ", plan.step, " is for placement ", plan.placement_version,
        " on ", plan.rank_rows.size(), " ranks, which this worker lacks"));
  }
  return held_->RunStep(
      plan, communicator_.get(), [&] { return Progress(plan.epoch); }, result);
}

absl::Status Worker::Progress(int64_t epoch) {
  ++work_done_;
  return CheckEpoch(epoch);
}

absl::Status Worker::CheckEpoch(int64_t epoch) const {
  if (epoch == epoch_ && epoch > aborted_epoch_) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("epoch ", epoch, " is over"));
}

}  // namespace amoeba
