#include "worker/worker.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/sizes.h"
#include "glog/logging.h"
#include "model/budget/front_share.h"
#include "worker/check/kernel_check.h"
#include "worker/check_plan.h"
#include "worker/drafts/draft_model.h"

namespace amoeba {
namespace {

// The program, its libraries, gRPC's buffers and the threads' stacks.
constexpr int64_t kProcessBytes = 48 << 20;

// A device rounds allocations up, and loads kernels as they are first used.
constexpr int64_t kDeviceSlackBytes = 64 << 20;

constexpr int kStepsPerLoadReport = 32;

}  // namespace

Worker::Worker(const ModelSpec& spec, Transport& transport, Options options)
    : spec_(spec), transport_(transport), options_(std::move(options)) {}

void Worker::LoadEarly(const std::string& instruction_set) {
  early_set_ = instruction_set;
  early_ = std::async(std::launch::async, &Worker::Load, this, instruction_set);
}

std::optional<Report> Worker::Handle(const Command& command) {
  if (std::holds_alternative<Welcome>(command) == loaded_ &&
      !std::holds_alternative<Dismissal>(command)) {
    return Failure{absl::FailedPreconditionError(
        "the coordinator must send one welcome, before any other command")};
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
  const int64_t bytes_read = reader_ != nullptr ? reader_->bytes_read() : 0;
  if (runner_ != nullptr) {
    return {work_done_ + bytes_read + transport_.progress(), 1,
            runner_->cache().stats(), runner_->cache().Places()};
  }
  return {bytes_read,
          std::min(1.0f, static_cast<float>(bytes_read) /
                             static_cast<float>(DenseWeights::Bytes(spec_)))};
}

std::optional<Report> Worker::On(const Welcome& welcome) {
  if (early_.valid() && early_set_ != welcome.instruction_set) {
    early_.get().IgnoreError();
    mover_.reset();
    loan_.reset();
    drafter_.reset();
    const absl::MutexLock lock(mutex_);
    runner_.reset();
  }
  absl::StatusOr<Loaded> loaded =
      early_.valid() ? early_.get() : Load(welcome.instruction_set);
  if (!loaded.ok()) return Failure{loaded.status()};
  if (absl::Status opened = OpenPrefixes(welcome.instruction_set, *loaded);
      !opened.ok()) {
    return Failure{std::move(opened)};
  }
  loaded_ = true;
  if (!options_.offload_dir.empty()) {
    warm_start_.emplace(spec_, runner_->cache(), options_.offload_dir);
  }
  return *std::move(loaded);
}

absl::StatusOr<Footprint> Worker::Measure(const ModelSpec& spec,
                                          const Backend& backend,
                                          const Transport& transport,
                                          const Options& options) {
  Footprint footprint =
      StepRunner::Measure(spec, backend, options.miss_backend.get());
  if (options.drafter != nullptr)
    AddDrafter(StepRunner::Measure(*options.drafter, backend), options.memory,
               footprint);
  if (const MemoryRequest& memory = options.memory; memory.beside_coordinator) {
    const int64_t workers = memory.local_workers;
    footprint.front =
        CeilDiv(FrontBytes(spec, workers * memory.budget_bytes), workers);
  }
  const int64_t process =
      kProcessBytes + transport.OverheadBytes() +
      (options.prefixes.parent.empty() ? 0 : footprint.layout.page_bytes);
  const std::optional<DeviceMemory> device = backend.device_memory();
  if (!device) {
    footprint.runtime += process;
    return footprint;
  }
  const int64_t budget = options.memory.device_budget_bytes;
  if (budget > AvailableBytes(*device)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "--device-memory gives this worker ", FormatSize(budget),
        ", but its GPU has only ", FormatSize(AvailableBytes(*device)),
        " free. Lower it, or end the GPU's other processes."));
  }
  footprint.host->runtime += process + device->host_overhead;
  footprint.runtime +=
      device->overhead + kDeviceSlackBytes + transport.DeviceOverheadBytes();
  return footprint;
}

absl::StatusOr<Loaded> Worker::Load(const std::string& instruction_set) {
  ABSL_ASSIGN_OR_RETURN(backend_, options_.make_backend(instruction_set));
  ABSL_ASSIGN_OR_RETURN(const Footprint footprint,
                        Measure(spec_, *backend_, transport_, options_));
  ABSL_ASSIGN_OR_RETURN(MemoryPlan plan,
                        PlanMemory(footprint, options_.memory));

  Backend* miss_backend = options_.miss_backend.get();
  if (options_.judge != nullptr) {
    ABSL_RETURN_IF_ERROR(CheckKernels(spec_, *backend_, *options_.judge));
    if (miss_backend != nullptr) {
      if (const absl::Status alike =
              CheckStandIn(spec_, *backend_, *miss_backend);
          !alike.ok()) {
        LOG(WARNING) << "The GPU's misses will all be copied: "
                     << alike.message();
        miss_backend = nullptr;
      }
    }
  }

  const int most_slots = std::max(plan.expert_slots, plan.host_slots);
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<WeightReader> reader,
      options_.open_reader(
          spec_, {.direct = most_slots < footprint.experts, .hurry = true}));
  {
    const absl::MutexLock lock(mutex_);
    reader_ = std::move(reader);
  }
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<StepRunner> runner,
      StepRunner::Create(spec_, plan, *reader_, *backend_, miss_backend));
  if (options_.drafter != nullptr) {
    ABSL_RETURN_IF_ERROR(OpenDrafter(*runner));
  }
  if (plan.spill_slots > 0) OpenSpill(*runner, plan);
  if (plan.lent_slots > 0)
    loan_.emplace(footprint, plan, runner->kv_pool(), runner->cache());
  const absl::MutexLock lock(mutex_);
  runner_ = std::move(runner);
  return Loaded{.kv_pages = plan.kv_pages,
                .max_seq_length = plan.max_seq_length,
                .max_batch_tokens = plan.max_batch_tokens,
                .expert_slots = SlotsBeside(footprint, plan, 0),
                .budget_bytes =
                    options_.memory.budget_bytes +
                    (footprint.host ? options_.memory.device_budget_bytes : 0),
                .memory_plan = DescribePlan(footprint, plan),
                .spill_slots = plan.spill_slots,
                .prefix_pages = plan.prefix_pages,
                .has_drafter = drafter_ != nullptr};
}

absl::Status Worker::OpenDrafter(const StepRunner& main) {
  const ModelSpec& spec = *options_.drafter;
  const Footprint footprint = StepRunner::Measure(spec, *backend_);
  const MemoryPlan plan = PlanDrafter(footprint, options_.memory);
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<WeightReader> reader,
      WeightReader::Open(spec,
                         {.direct = plan.expert_slots < footprint.experts}));
  ABSL_ASSIGN_OR_RETURN(
      drafter_,
      DraftRunner::Create(spec, plan, std::move(reader), *backend_, main));
  return absl::OkStatus();
}

void Worker::OpenSpill(StepRunner& runner, MemoryPlan& plan) {
  absl::StatusOr<std::unique_ptr<SpillStore>> store =
      options_.open_spill(plan.spill_slots);
  if (store.ok()) {
    mover_.emplace(plan, *std::move(store), runner.kv_pool(),
                   PageLayout(spec_).page_bytes, runner.stream());
  } else {  // A read-only folder can still serve its store.
    LOG(WARNING) << "KV offload is off: " << store.status().message();
    plan.spill_slots = 0;
  }
}

absl::Status Worker::OpenPrefixes(const std::string& instruction_set,
                                  Loaded& loaded) {
  PrefixFolder::Options options = options_.prefixes;
  if (options.parent.empty()) return absl::OkStatus();
  options.page_bytes = PageLayout(spec_).page_bytes;
  absl::StrAppend(&options.identity, " ", instruction_set);
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<PrefixFolder> folder,
                        PrefixFolder::Open(options),
                        _.SetPrepend() << "--prefix-dir ");
  loaded.disk_pages = folder->capacity();
  loaded.names_on_disk = folder->Names();
  keeper_.emplace(std::move(folder), runner_->kv_pool(), options.page_bytes,
                  runner_->stream());
  return absl::OkStatus();
}

std::optional<Report> Worker::On(const Dismissal& /*dismissal*/) {
  return std::nullopt;
}

std::optional<Report> Worker::On(const Regroup& regroup) {
  if (regroup.epoch <= epoch_) return std::nullopt;
  ranks_ = 0;
  placement_.reset();
  std::unique_ptr<Communicator> old;
  {
    const absl::MutexLock lock(mutex_);
    old = std::move(communicator_);
    epoch_ = regroup.epoch;
  }
  old.reset();  // Outside the lock, which heartbeats need.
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
  if (formation.rank < 0 || formation.rank >= ranks ||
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
  rank_ = formation.rank;
  ranks_ = ranks;
  return formed;
}

std::optional<Report> Worker::On(const Placement& placement) {
  if (ranks_ == 0) return std::nullopt;  // For an epoch that did not form.
  const absl::Status valid = CheckPlacement(placement, ranks_, spec_);
  if (!valid.ok()) return Failure{valid};
  placement_ = placement;
  if (warm_start_) warm_start_->SetRank(rank_, ranks_);
  runner_->cache().SetShard(placement, rank_);
  runner_->cache().FillDevice([this] {
    ++work_done_;
    return CheckEpoch(epoch_).ok();
  });
  return std::nullopt;
}

std::optional<Report> Worker::On(const StepPlan& plan) {
  const absl::Time start = absl::Now();
  StepResult result = {plan.epoch, plan.step};
  const int64_t stalled = runner_->cache().stats().stall_micros;
  result.status = RunStep(plan, result);
  result.stall_micros = runner_->cache().stats().stall_micros - stalled;
  if (communicator_ != nullptr) {
    // Whatever came of a broken exchange, an error too, means nothing.
    if (absl::Status whole = communicator_->Verify(); !whole.ok()) {
      result.status = std::move(whole);
    }
  }
  if (!result.status.ok()) {
    // A device that has failed stays so until its process ends. The sequences
    // then go to the other workers, or wait for this one's replacement.
    if (absl::Status device = runner_->stream().Synchronize(); !device.ok())
      return Failure{std::move(device)};
    result.samples.clear();
  } else if (++steps_ % kStepsPerLoadReport == 0) {
    result.expert_rows = runner_->forward().ffn().TakeExpertRows();
  }
  result.run_micros = absl::ToInt64Microseconds(absl::Now() - start);
  return result;
}

std::optional<Report> Worker::On(const KeepPages& keep) {
  absl::Status status =
      CheckNamedPages(keep.pages, NamedPage::kNoPage, runner_->plan());
  if (status.ok() && keeper_)
    status = keeper_->Keep(keep.pages, [this] { ++work_done_; });
  if (status.ok()) return std::nullopt;
  return Failure{std::move(status)};
}

absl::Status Worker::RunStep(const StepPlan& plan, StepResult& result) {
  ABSL_RETURN_IF_ERROR(CheckEpoch(plan.epoch));
  if (!placement_ || placement_->version != plan.placement_version ||
      std::ssize(plan.rank_rows) != ranks_) {
    return absl::FailedPreconditionError(absl::StrCat(
        "step ", plan.step, " is for placement ", plan.placement_version,
        " on ", plan.rank_rows.size(), " ranks, which this worker lacks"));
  }
  const auto on_progress = [&] {
    ++work_done_;
    return CheckEpoch(plan.epoch);
  };
  if (loan_) loan_->Reach(plan.kv_reach);
  if (mover_) {
    ABSL_RETURN_IF_ERROR(mover_->Run(plan, on_progress, result));
  }
  if (keeper_) {
    ABSL_RETURN_IF_ERROR(CheckNamedPages(plan.loads, 0, runner_->plan()));
    ABSL_RETURN_IF_ERROR(keeper_->Load(plan.loads, on_progress, result));
  }
  TraceWriter* trace = options_.trace.get();
  absl::StatusOr<std::vector<SampledToken>> samples =
      runner_->Run(plan, {rank_, *placement_, communicator_.get(), on_progress,
                          trace, options_.importance.get(), backend_.get()});
  if (trace != nullptr) trace->EndStep();
  if (warm_start_) warm_start_->AfterStep();
  ABSL_ASSIGN_OR_RETURN(result.samples, std::move(samples));
  if (drafter_ == nullptr) return absl::OkStatus();
  absl::Status drafted = drafter_->Run(plan, on_progress, result);
  if (drafted.ok() || absl::IsAborted(drafted)) return drafted;
  LOG(WARNING) << "Going on without the drafter: " << drafted.message();
  drafter_.reset();
  return absl::OkStatus();
}

absl::Status Worker::CheckEpoch(int64_t epoch) const {
  if (epoch == epoch_ && epoch > aborted_epoch_) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("epoch ", epoch, " is over"));
}

}  // namespace amoeba
