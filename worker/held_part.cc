#include "worker/held_part.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/sizes.h"
#include "glog/logging.h"
#include "model/budget/front_share.h"
#include "model/spec/division.h"
#include "worker/check/kernel_check.h"
#include "worker/check_plan.h"
#include "worker/drafts/draft_model.h"

namespace amoeba {
namespace {

// The program, its libraries, gRPC's buffers and the threads' stacks.
constexpr int64_t kProcessBytes = 48 << 20;

// A device rounds allocations up, and loads kernels as they are first used.
constexpr int64_t kDeviceSlackBytes = 64 << 20;

}  // namespace

HeldPart::HeldPart(const ModelSpec& whole, const Welcome& welcome,
                   const Transport& transport, WorkerOptions options)
    : whole_(whole),
      spec_(Divide(whole, welcome.part)),
      instruction_set_(welcome.instruction_set),
      transport_(transport),
      options_(std::move(options)) {
  const ModelPart& part = spec_.part;
  int& context = options_.memory.max_seq_length;
  if (context == 0) context = welcome.max_seq_length;
  if (part.tensor_size > 1) options_.miss_backend = nullptr;
  if (part.stages > 1) options_.trace = nullptr;
  if (!part.samples()) options_.drafter = nullptr;
  if (part.team_size() > 1 && options_.drafter && options_.drafter->predictor) {
    auto drafter = std::make_shared<ModelSpec>(*options_.drafter);
    drafter->predictor->owns_vocabulary = true;
    options_.drafter = std::move(drafter);
  }
}

void HeldPart::Measure() {
  footprint_ =
      StepRunner::Measure(spec_, *backend_, options_.miss_backend.get());
  const MemoryRequest& memory = options_.memory;
  if (options_.drafter != nullptr) {
    drafter_footprint_ = StepRunner::Measure(*options_.drafter, *backend_);
    AddDrafter(drafter_footprint_, memory, footprint_);
  }
  if (memory.beside_coordinator) {
    const int64_t workers = memory.local_workers;
    footprint_.front =
        CeilDiv(FrontBytes(whole_, workers * memory.budget_bytes), workers);
  }
  const int64_t process =
      kProcessBytes + transport_.OverheadBytes() +
      (options_.prefixes.parent.empty() ? 0 : footprint_.layout.page_bytes);
  if (const std::optional<DeviceMemory> device = backend_->device_memory()) {
    footprint_.host->runtime += process + device->host_overhead;
    footprint_.runtime +=
        device->overhead + kDeviceSlackBytes + transport_.DeviceOverheadBytes();
  } else {
    footprint_.runtime += process;
  }
}

absl::Status HeldPart::Plan() {
  ABSL_ASSIGN_OR_RETURN(backend_, options_.make_backend(instruction_set_));
  Measure();
  ABSL_ASSIGN_OR_RETURN(plan_, PlanMemory(footprint_, options_.memory));
  return absl::OkStatus();
}

absl::Status HeldPart::Load() {
  ABSL_RETURN_IF_ERROR(Plan());
  const int64_t budget = options_.memory.device_budget_bytes;
  if (const std::optional<DeviceMemory> device = backend_->device_memory();
      device && budget > AvailableBytes(*device)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "--device-memory gives this worker ", FormatSize(budget),
        ", but its GPU has only ", FormatSize(AvailableBytes(*device)),
        " free. Lower it, or end the GPU's other processes."));
  }

  Backend* miss_backend = options_.miss_backend.get();
  if (options_.judge != nullptr) {
    ABSL_RETURN_IF_ERROR(CheckKernels(whole_, *backend_, *options_.judge));
    if (miss_backend != nullptr) {
      if (const absl::Status alike =
              CheckStandIn(whole_, *backend_, *miss_backend);
          !alike.ok()) {
        LOG(WARNING) << "The GPU's misses will all be copied: "
                     << alike.message();
        miss_backend = nullptr;
      }
    }
  }

  const int most_slots = std::max(plan_.expert_slots, plan_.host_slots);
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<WeightReader> reader,
      options_.open_reader(
          whole_, {.direct = most_slots < footprint_.experts, .hurry = true}));
  {
    const absl::MutexLock lock(mutex_);
    reader_ = std::move(reader);
  }
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<StepRunner> runner,
      StepRunner::Create(spec_, plan_, *reader_, *backend_, miss_backend));
  if (options_.drafter != nullptr) {
    ABSL_RETURN_IF_ERROR(OpenDrafter(*runner));
  }
  if (plan_.spill_slots > 0) OpenSpill(*runner);
  if (plan_.lent_slots > 0)
    loan_.emplace(footprint_, plan_, runner->kv_pool(), runner->cache());
  if (!options_.offload_dir.empty())
    warm_start_.emplace(spec_, runner->cache(), options_.offload_dir);
  const absl::MutexLock lock(mutex_);
  runner_ = std::move(runner);
  return absl::OkStatus();
}

absl::StatusOr<Loaded> HeldPart::Describe() {
  const MemoryRequest& memory = options_.memory;
  Loaded loaded = {
      .kv_pages = plan_.kv_pages,
      .max_seq_length = plan_.max_seq_length,
      .max_batch_tokens = plan_.max_batch_tokens,
      .expert_slots = SlotsBeside(footprint_, plan_, 0),
      .budget_bytes = memory.budget_bytes +
                      (footprint_.host ? memory.device_budget_bytes : 0),
      .memory_plan = DescribePlan(footprint_, plan_),
      .spill_slots = plan_.spill_slots,
      .prefix_pages = plan_.prefix_pages,
      .has_drafter = drafter_ != nullptr,
      .least_slots = plan_.expert_slots};
  for (const std::vector<int32_t>& owners : placement_.owners) {
    std::vector<int32_t>& experts = loaded.shard.emplace_back();
    for (int32_t expert = 0; expert < std::ssize(owners); ++expert) {
      if (owners[expert] == rank_) experts.push_back(expert);
    }
  }
  ABSL_RETURN_IF_ERROR(OpenPrefixes(loaded));
  return loaded;
}

absl::Status HeldPart::OpenDrafter(const StepRunner& main) {
  const ModelSpec& spec = *options_.drafter;
  const MemoryPlan plan = PlanDrafter(drafter_footprint_, options_.memory);
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<WeightReader> reader,
      WeightReader::Open(
          spec, {.direct = plan.expert_slots < drafter_footprint_.experts}));
  ABSL_ASSIGN_OR_RETURN(
      drafter_,
      DraftRunner::Create(spec, plan, std::move(reader), *backend_, main));
  return absl::OkStatus();
}

void HeldPart::OpenSpill(StepRunner& runner) {
  absl::StatusOr<std::unique_ptr<SpillStore>> store =
      options_.open_spill(plan_.spill_slots);
  if (store.ok()) {
    mover_.emplace(plan_, *std::move(store), runner.kv_pool(),
                   footprint_.layout.page_bytes, runner.stream());
  } else {  // A read-only folder can still serve its store.
    LOG(WARNING) << "KV offload is off: " << store.status().message();
    plan_.spill_slots = 0;
  }
}

absl::Status HeldPart::OpenPrefixes(Loaded& loaded) {
  PrefixFolder::Options options = options_.prefixes;
  if (options.parent.empty()) return absl::OkStatus();
  keeper_.reset();
  options.page_bytes = footprint_.layout.page_bytes;
  absl::StrAppend(&options.identity, " ", instruction_set_,
                  amoeba::Describe(spec_.part));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<PrefixFolder> folder,
                        PrefixFolder::Open(options),
                        _.SetPrepend() << "--prefix-dir ");
  loaded.disk_pages = folder->capacity();
  loaded.names_on_disk = folder->Names();
  keeper_.emplace(std::move(folder), runner_->kv_pool(), options.page_bytes,
                  runner_->stream());
  return absl::OkStatus();
}

void HeldPart::Place(Placement placement, int rank, int ranks,
                     Progress on_progress) {
  const ModelPart& part = spec_.part;
  for (int layer = 0; layer < std::ssize(placement.owners); ++layer) {
    if (!part.Has(layer)) placement.owners[layer].clear();
  }
  placement.pinned_experts =
      std::clamp(placement.pinned_experts, 1, plan_.expert_slots);
  placement_ = std::move(placement);
  rank_ = rank;
  if (warm_start_)
    warm_start_->SetRank(rank + part.tensor_rank, ranks * part.tensor_size);
  runner_->cache().SetShard(placement_, rank);
  runner_->cache().FillDevice([&] { return on_progress().ok(); });
}

absl::Status HeldPart::RunStep(const StepPlan& plan, Communicator* communicator,
                               Progress on_progress, StepResult& result) {
  if (loan_) loan_->Reach(plan.kv_reach);
  if (mover_) {
    ABSL_RETURN_IF_ERROR(mover_->Run(plan, on_progress, result));
  }
  if (keeper_) {
    ABSL_RETURN_IF_ERROR(CheckNamedPages(plan.loads, 0, plan_));
    ABSL_RETURN_IF_ERROR(keeper_->Load(plan.loads, on_progress, result));
  }
  TraceWriter* trace = options_.trace.get();
  absl::StatusOr<std::vector<SampledToken>> samples =
      runner_->Run(plan, {rank_, placement_, communicator, on_progress, trace,
                          options_.importance.get(), backend_.get()});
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

absl::Status HeldPart::Keep(const KeepPages& keep,
                            absl::FunctionRef<void()> on_progress) {
  ABSL_RETURN_IF_ERROR(CheckNamedPages(keep.pages, NamedPage::kNoPage, plan_));
  return keeper_ ? keeper_->Keep(keep.pages, on_progress) : absl::OkStatus();
}

Heartbeat HeldPart::heartbeat() const {
  const absl::MutexLock lock(mutex_);
  if (reader_ == nullptr) return {};
  const int64_t bytes_read = reader_->bytes_read();
  if (runner_ != nullptr)
    return {bytes_read, 1, runner_->cache().stats(), runner_->cache().Places()};
  return {bytes_read,
          std::min(1.0f, static_cast<float>(bytes_read) /
                             static_cast<float>(footprint_.dense_weights))};
}

}  // namespace amoeba
