#include "cache/tiers/device_cache.h"

#include <glog/logging.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "base/round.h"
#include "cache/policy/expert_sizes.h"
#include "cache/tiers/slot_layout.h"

namespace amoeba {

absl::StatusOr<std::unique_ptr<DeviceCache>> DeviceCache::Create(
    const ModelSpec& spec, std::unique_ptr<ExpertCache> host, Backend& backend,
    Stream& stream, int slots) {
  CHECK_GT(slots, 0);
  ABSL_ASSIGN_OR_RETURN(Buffer memory,
                        backend.Allocate(slots * SlotBytes(spec)));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> copies,
                        backend.CreateStream({}));
  return absl::WrapUnique(new DeviceCache(spec, std::move(host), stream,
                                          std::move(copies), std::move(memory),
                                          slots));
}

DeviceCache::DeviceCache(const ModelSpec& spec,
                         std::unique_ptr<ExpertCache> host, Stream& stream,
                         std::unique_ptr<Stream> copies, Buffer memory,
                         int slots)
    : spec_(spec),
      slot_bytes_(SlotBytes(spec)),
      host_(std::move(host)),
      stream_(stream),
      memory_(std::move(memory)),
      copies_(std::move(copies)),
      policy_(static_cast<int>(spec.layers.size()), MostExperts(spec)),
      table_(slots, static_cast<int>(spec.layers.size()), MostExperts(spec),
             policy_) {
  PublishCounts();
}

void DeviceCache::Request(int layer, std::span<const ExpertDemand> demands) {
  DropReady();
  while (!running_.empty()) RetireWave();
  stalls_.clear();
  misses_.clear();
  layer_ = layer;
  policy_.Observe(layer, demands);
  for (const ExpertDemand& demand : demands) {
    if (const auto lease = table_.TryAcquire({layer, demand.expert})) {
      ready_.push_back(*lease);
    } else {
      misses_.push_back(demand);
    }
  }
  counts_.hits += std::ssize(ready_);
  counts_.misses += std::ssize(misses_);
  host_->Request(layer, misses_);
  PublishCounts();
}

void DeviceCache::Prefetch(int layer, std::span<const ExpertVotes> likely) {
  likely_misses_.clear();
  for (const ExpertVotes& each : likely) {
    if (!table_.Contains({layer, each.expert})) likely_misses_.push_back(each);
  }
  host_->Prefetch(layer, likely_misses_);
}

absl::Status DeviceCache::Run(WaveRunner run_wave) {
  return RunSplit(run_wave, {}, [](std::span<const ReadyExpert> /*none*/) {});
}

absl::Status DeviceCache::RunSplit(WaveRunner run_wave,
                                   std::span<const int32_t> on_host,
                                   HostRunner run_on_host) {
  const auto take_arrivals = [&](std::span<const ReadyExpert> arrivals)
      -> absl::StatusOr<std::shared_ptr<Event>> {
    to_copy_.clear();
    to_keep_.clear();
    for (const ReadyExpert& ready : arrivals) {
      (absl::c_linear_search(on_host, ready.expert) ? to_keep_ : to_copy_)
          .push_back(ready);
    }
    if (absl::Status status = CopyAndRun(to_copy_, run_wave); !status.ok()) {
      // After an error, the host's cache reuses their slots at once.
      copies_->Record()->Synchronize();
      return status;
    }
    if (!to_keep_.empty()) run_on_host(to_keep_);
    return copies_->Record();
  };
  absl::Status status = RunHits(run_wave);
  if (status.ok()) status = host_->Run(take_arrivals);
  DropReady();
  misses_.clear();
  PublishCounts();
  return status;
}

absl::Status DeviceCache::RunHits(WaveRunner run_wave) {
  const bool all_fit = std::ssize(misses_) <= table_.available();
  const int most = CeilDiv(table_.slots(), all_fit ? 1 : kWavesPerCache);
  while (!ready_.empty()) {
    ABSL_RETURN_IF_ERROR(
        RunWave(std::min(most, static_cast<int>(ready_.size())), run_wave));
  }
  return absl::OkStatus();
}

absl::Status DeviceCache::CopyAndRun(std::span<const ReadyExpert> experts,
                                     WaveRunner run_wave) {
  // Each wave runs while the next is copied, even if all would fit at once.
  const int most =
      CeilDiv(std::min(table_.slots(), static_cast<int>(misses_.size())),
              kWavesPerCache);
  for (const ReadyExpert& from : experts) {
    const ExpertId id = {layer_, from.expert};
    const SlotLayout layout(spec_, id);
    while (table_.available() == 0) RetireWave();
    copies_->UploadPinned(layout.BytesOf(from.weights),
                          SlotData(table_.BeginLoad(id)));
    counts_.bytes_copied += layout.bytes;
    table_.FinishLoad(id, /*succeeded=*/true);
    ready_.push_back(*table_.TryAcquire(id));
    if (std::ssize(ready_) < most && &from != &experts.back()) continue;

    // This holds back all later waves too, so a hit needs no wait of its own.
    stalls_.push_back({stream_.Record(), copies_->Record()});
    stream_.Wait(stalls_.back().copied);
    ABSL_RETURN_IF_ERROR(RunWave(static_cast<int>(ready_.size()), run_wave));
  }
  return absl::OkStatus();
}

absl::Status DeviceCache::RunWave(int count, WaveRunner run_wave) {
  const std::span<const Lease> leases = std::span(ready_).first(count);
  wave_.clear();
  for (const auto& [id, slot] : leases) {
    wave_.push_back(
        {id.expert, SlotLayout(spec_, id).WeightsAt(SlotData(slot))});
  }
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Event> done, run_wave(wave_));
  running_.push_back({count, std::move(done)});
  leases_.insert(leases_.end(), leases.begin(), leases.end());
  ready_.erase(ready_.begin(), ready_.begin() + count);
  return absl::OkStatus();
}

void DeviceCache::RetireWave() {
  const Running& wave = running_.front();
  if (!wave.done->Done()) copies_->Wait(wave.done);
  for (int i = 0; i < wave.leases; ++i) {
    table_.Release(leases_.front());
    leases_.pop_front();
  }
  running_.pop_front();
}

void DeviceCache::DropReady() {
  for (const Lease& lease : ready_) table_.Release(lease);
  ready_.clear();
}

void DeviceCache::AwaitCopies() {
  for (const auto& [idle, copied] : stalls_) {
    idle->Synchronize();
    const auto start = std::chrono::steady_clock::now();
    copied->Synchronize();
    counts_.stall_micros += (std::chrono::steady_clock::now() - start) /
                            std::chrono::microseconds(1);
  }
  stalls_.clear();
}

void DeviceCache::Quiesce() {
  DropReady();
  misses_.clear();
  stalls_.clear();
  while (!running_.empty()) RetireWave();
  copies_->Record()->Synchronize();  // It has waited for every retired wave.
  host_->Quiesce();
  PublishCounts();
}

void DeviceCache::SetShard(const Placement& placement, int rank) {
  for (int layer = 0; layer < std::ssize(spec_.layers); ++layer) {
    const std::vector<int32_t>& owners = placement.owners[layer];
    for (int expert = 0; expert < std::ssize(owners); ++expert) {
      policy_.SetServed({layer, expert}, owners[expert] == rank);
    }
  }
  host_->SetShard(placement, rank);
}

std::vector<HotExpert> DeviceCache::HotSet() const {
  // The host sees only misses, so its own rates leave out the busiest experts.
  std::vector<HotExpert> hot = table_.HotSet();
  for (const HotExpert& expert : host_->HotSet()) {
    if (!table_.Contains(expert.id))
      hot.push_back(policy_.Summarize(expert.id));
  }
  return hot;
}

void DeviceCache::Warm(std::span<const HotExpert> hot) {
  for (const HotExpert& expert : hot) policy_.Recall(expert);
  host_->Warm(hot);
}

void DeviceCache::PublishCounts() {
  counts_.slots = table_.slots();
  counts_.resident = table_.resident();
  counts_.leased = table_.leased();
  counts_.evictions = table_.evictions();
  const absl::MutexLock lock(mutex_);
  published_ = counts_;
}

CacheStats DeviceCache::stats() const {
  const CacheStats host = host_->stats();
  const absl::MutexLock lock(mutex_);
  CacheStats stats = published_;
  stats.leased += host.leased;
  stats.bytes_read = host.bytes_read;
  stats.stall_micros += host.stall_micros;
  stats.host_slots = host.slots;
  stats.host_resident = host.resident;
  stats.host_hits = host.hits;
  stats.host_misses = host.misses;
  stats.host_stall_micros = host.stall_micros;
  return stats;
}

}  // namespace amoeba
