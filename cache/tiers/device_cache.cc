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
    Stream& stream, int slots, bool prefetch) {
  CHECK_GT(slots, 0);
  ABSL_ASSIGN_OR_RETURN(Buffer memory,
                        backend.Allocate(slots * SlotBytes(spec)));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> copies,
                        backend.CreateStream({}));
  return absl::WrapUnique(new DeviceCache(spec, std::move(host), stream,
                                          std::move(copies), std::move(memory),
                                          slots, prefetch));
}

DeviceCache::DeviceCache(const ModelSpec& spec,
                         std::unique_ptr<ExpertCache> host, Stream& stream,
                         std::unique_ptr<Stream> copies, Buffer memory,
                         int slots, bool prefetch)
    : spec_(spec),
      slot_bytes_(SlotBytes(spec)),
      may_prefetch_(prefetch),
      host_(std::move(host)),
      stream_(stream),
      memory_(std::move(memory)),
      copies_(std::move(copies)),
      policy_(static_cast<int>(spec.layers.size()), MostExperts(spec)),
      table_(slots, static_cast<int>(spec.layers.size()), MostExperts(spec),
             policy_),
      prefetcher_(static_cast<int>(spec.layers.size()), MostExperts(spec),
                  policy_, table_),
      arrivals_(slots) {
  for (const LayerSpec& layer : spec.layers)
    experts_ += static_cast<int>(layer.ffn.experts.size());
  PublishCounts();
}

ExpertBank DeviceCache::Locate(int layer, std::span<int32_t> slots) {
  for (int32_t expert = 0; expert < std::ssize(slots); ++expert) {
    int32_t& slot = slots[expert] = table_.SlotOf({layer, expert});
    if (slot < 0 || arrivals_[slot] == nullptr) continue;
    if (arrivals_[slot]->Done()) {
      TakeArrival(slot);
    } else {
      slot = SlotTable::kNoSlot;  // Or the others would wait for it.
    }
  }
  located_ = true;
  return {SlotLayout(spec_, {layer, 0}).WeightsAt(SlotData(0)), slot_bytes_};
}

void DeviceCache::CountHits(int64_t hits) {
  counts_.hits += hits;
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
  if (prefetches()) prefetcher_.Advance(layer, demands);
  PublishCounts();
}

void DeviceCache::Prefetch(int layer, std::span<const ExpertVotes> likely) {
  prefetcher_.TakeVotes(layer, likely);
  if (!host_->prefetches()) return;
  likely_misses_.clear();
  for (const ExpertVotes& each : likely) {
    if (!table_.Contains({layer, each.expert})) likely_misses_.push_back(each);
  }
  host_->Prefetch(layer, likely_misses_);
}

absl::Status DeviceCache::Run(WaveRunner run_wave) {
  return RunSplit(run_wave, {}, [](std::span<const ReadyExpert> /*none*/) {});
}

void DeviceCache::Release(const std::shared_ptr<Event>& done) {
  for (Running& wave : running_) {
    if (wave.done == nullptr) wave.done = done;
  }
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
  // The CPU may well run the next layer's misses sooner than several arrive.
  if (status.ok() && prefetches())
    CopyAhead(on_host.empty() ? table_.slots() : 1);
  DropReady();
  misses_.clear();
  PublishCounts();
  return status;
}

void DeviceCache::Copy(ExpertId id, const ExpertWeights& from) {
  const SlotLayout layout(spec_, id);
  const int slot = table_.BeginLoad(id);
  TakeArrival(slot);
  copies_->UploadPinned(layout.BytesOf(from), SlotData(slot));
  copying_ = true;
  counts_.bytes_copied += layout.bytes;
  table_.FinishLoad(id, /*succeeded=*/true);
}

void DeviceCache::CopyAhead(int most) {
  for (const auto& [id, sure] : prefetcher_.guesses()) {
    // A copy cannot be dropped halfway, so only sure guesses are worth one.
    if (!sure || id.layer != layer_ + 1 || table_.Contains(id)) continue;
    if (most == 0 || !table_.HasUnclaimedSlot()) return;
    host_->Lend(id, [&](const ExpertWeights& from) {
      Copy(id, from);
      prefetcher_.CountRead(id, SlotLayout(spec_, id).bytes);
      --most;
      ++arriving_;
      return arrivals_[table_.SlotOf(id)] = copies_->Record();
    });
  }
}

std::shared_ptr<Event> DeviceCache::TakeArrival(int slot) {
  if (arrivals_[slot] != nullptr) --arriving_;
  return std::exchange(arrivals_[slot], nullptr);
}

void DeviceCache::Await(std::shared_ptr<Event> copied) {
  stalls_.push_back({stream_.Record(), copied});
  stream_.Wait(std::move(copied));
}

absl::Status DeviceCache::RunHits(WaveRunner run_wave) {
  const auto late = std::ranges::stable_partition(
      ready_,
      [&](const Lease& lease) { return arrivals_[lease.slot] == nullptr; });
  const auto arrived = static_cast<int>(ready_.size() - late.size());
  if (std::exchange(located_, false)) {
    AddRunning(arrived, stream_.Record());
  } else {
    ABSL_RETURN_IF_ERROR(RunInWaves(arrived, run_wave));
  }
  for (const Lease& lease : ready_) Await(TakeArrival(lease.slot));
  return RunInWaves(static_cast<int>(ready_.size()), run_wave);
}

absl::Status DeviceCache::RunInWaves(int count, WaveRunner run_wave) {
  const bool all_fit = std::ssize(misses_) <= table_.available();
  const int most = CeilDiv(table_.slots(), all_fit ? 1 : kWavesPerCache);
  for (; count > 0; count -= most) {
    ABSL_RETURN_IF_ERROR(RunWave(std::min(most, count), run_wave));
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
    while (table_.available() == 0) RetireWave();
    Copy(id, from.weights);
    ready_.push_back(*table_.TryAcquire(id));
    if (std::ssize(ready_) < most && &from != &experts.back()) continue;

    // This holds back all later waves too, so a hit needs no wait of its own.
    Await(copies_->Record());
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
  AddRunning(count, std::move(done));
  return absl::OkStatus();
}

void DeviceCache::AddRunning(int count, std::shared_ptr<Event> done) {
  running_.push_back({count, std::move(done)});
  leases_.insert(leases_.end(), ready_.begin(), ready_.begin() + count);
  ready_.erase(ready_.begin(), ready_.begin() + count);
}

void DeviceCache::RetireWave() {
  const Running& wave = running_.front();
  if (!wave.done->Done()) {
    copies_->Wait(wave.done);
    copying_ = true;
  }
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
  located_ = false;
  // That stream has waited for every retired wave.
  if (std::exchange(copying_, false)) copies_->Record()->Synchronize();
  for (int slot = 0; arriving_ > 0; ++slot) TakeArrival(slot);
  host_->Quiesce();
  PublishCounts();
  PublishPlaces();
}

void DeviceCache::SetShard(const Placement& placement, int rank) {
  int64_t served = 0;
  for (int layer = 0; layer < std::ssize(spec_.layers); ++layer) {
    const std::vector<int32_t>& owners = placement.owners[layer];
    for (int expert = 0; expert < std::ssize(owners); ++expert) {
      policy_.SetServed({layer, expert}, owners[expert] == rank);
    }
    served += std::ranges::count(owners, rank);
  }
  shard_fits_ = served <= table_.slots();
  host_->SetShard(placement, rank);
}

std::vector<std::vector<ExpertDemand>> DeviceCache::ChooseFilling() const {
  std::vector<std::vector<ExpertDemand>> layers(spec_.layers.size());
  int room = table_.free();
  const auto offer = [&](ExpertId id) {
    std::vector<ExpertDemand>& chosen = layers[id.layer];
    if (room == 0 || !policy_.IsServed(id) || table_.Contains(id) ||
        std::ranges::count(chosen, id.expert, &ExpertDemand::expert) > 0)
      return;
    chosen.push_back({id.expert, 1});
    --room;
  };
  std::ranges::for_each(warm_, offer);
  // Of the others nothing is known, so the layers share alike.
  for (int expert = 0, most = MostExperts(spec_); expert < most; ++expert) {
    for (int layer = 0; layer < std::ssize(layers); ++layer) {
      if (expert < std::ssize(spec_.layers[layer].ffn.experts))
        offer({layer, expert});
    }
  }
  return layers;
}

void DeviceCache::FillDevice(absl::FunctionRef<bool()> go_on) {
  if (!may_prefetch_) return;
  int layer = 0;
  const auto copy = [&](std::span<const ReadyExpert> wave)
      -> absl::StatusOr<std::shared_ptr<Event>> {
    if (!go_on()) return absl::CancelledError();
    for (const auto& [expert, weights] : wave) Copy({layer, expert}, weights);
    PublishCounts();
    return copies_->Record();
  };
  for (const std::vector<ExpertDemand>& chosen : ChooseFilling()) {
    if (!chosen.empty()) {
      host_->Request(layer, chosen);
      if (!host_->Run(copy).ok()) break;
    }
    ++layer;
  }
  Quiesce();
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
  for (const HotExpert& expert : hot) {
    policy_.Recall(expert);
    warm_.push_back(expert.id);
  }
  host_->Warm(hot);
}

void DeviceCache::PublishCounts() {
  counts_.slots = table_.slots();
  counts_.resident = table_.resident();
  counts_.leased = table_.leased();
  counts_.evictions = table_.evictions();
  counts_.prefetch_useful_bytes = prefetcher_.useful_bytes();
  counts_.prefetch_wasted_bytes = prefetcher_.wasted_bytes();
  const absl::MutexLock lock(mutex_);
  published_ = counts_;
}

void DeviceCache::PublishPlaces() {
  const int64_t placed = table_.resident() + table_.evictions();
  if (std::exchange(placed_, placed) == placed) return;
  std::string places = MapExperts(spec_, [&](ExpertId id) {
    return table_.Contains(id) ? ExpertPlace::kDevice : ExpertPlace::kDisk;
  });
  const absl::MutexLock lock(mutex_);
  places_ = std::move(places);
}

std::string DeviceCache::Places() const {
  std::string places = host_->Places();
  const absl::MutexLock lock(mutex_);
  for (size_t i = 0; i < places_.size(); ++i) {
    if (ExpertPlace{places_[i]} == ExpertPlace::kDevice &&
        ExpertPlace{places[i]} != ExpertPlace::kElsewhere)
      places[i] = places_[i];
  }
  return places;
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
