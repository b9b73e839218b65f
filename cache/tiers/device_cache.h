#ifndef AMOEBA_CACHE_TIERS_DEVICE_CACHE_H_
#define AMOEBA_CACHE_TIERS_DEVICE_CACHE_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cache/policy/eviction_policy.h"
#include "cache/policy/prefetcher.h"
#include "cache/policy/slot_table.h"
#include "cache/tiers/expert_cache.h"

namespace amoeba {

// Keeps experts in slots of a device's own memory, in front of a cache in
// pinned host memory, which sees only the misses.
//
// It has no thread. Copies go on a stream of their own, and events order them:
//   a wave waits for its copies, and for those that were made ahead for it;
//   a copy waits for the last wave that used its device slot;
//   a host slot stays leased until the copy from it is done.
// So the driving thread queues a whole layer ahead, unless it waits for a file
// or a host slot.
class DeviceCache final : public ExpertCache {
 public:
  // Waves must be queued on `stream`, which outlives the cache, as do `spec`
  // and `backend`.
  static absl::StatusOr<std::unique_ptr<DeviceCache>> Create(
      const ModelSpec& spec, std::unique_ptr<ExpertCache> host,
      Backend& backend, Stream& stream, int slots, bool prefetch = true);

  ~DeviceCache() override { Quiesce(); }

  void Request(int layer, std::span<const ExpertDemand> demands) override;
  bool prefetches() const override { return may_prefetch_ && !shard_fits_; }
  // The copies start when the request in hand has had its own.
  void Prefetch(int layer, std::span<const ExpertVotes> likely) override;
  absl::Status Run(WaveRunner run_wave) override;
  void Release(const std::shared_ptr<Event>& done) override;
  void AwaitCopies() override;
  void Quiesce() override;
  void SetShard(const Placement& placement, int rank) override;
  void FillDevice(absl::FunctionRef<bool()> go_on) override;
  std::vector<HotExpert> HotSet() const override;
  void Warm(std::span<const HotExpert> hot) override;
  CacheStats stats() const override;
  std::string Places() const override;

  // For `RunChosenExperts`: fills `slots`, by expert of `layer`, and leaves the
  // bank's tables to the caller. The next request is for that layer, and the
  // caller has by then queued its experts that have a slot here. They are not
  // handed out again.
  ExpertBank Locate(int layer, std::span<int32_t> slots);
  // Whether every expert of the model has arrived. No request is needed then,
  // and their uses are only counted.
  bool complete() const {
    return table_.resident() == experts_ && arriving_ == 0;
  }
  void CountHits(int64_t hits);

  // The experts of the request that the device lacks.
  std::span<const ExpertDemand> misses() const { return misses_; }
  // Whether a copy would evict an expert that this worker serves.
  bool full() { return !table_.HasSpareSlot(); }

  // Is done with the weights, which are in host memory, when it returns.
  using HostRunner = absl::FunctionRef<void(std::span<const ReadyExpert>)>;

  // As `Run`, but the misses in `on_host` are not copied. They go to
  // `run_on_host` instead, once the copies that can start have.
  absl::Status RunSplit(WaveRunner run_wave, std::span<const int32_t> on_host,
                        HostRunner run_on_host);

 private:
  // A wave that has been queued.
  struct Running {
    int leases = 0;  // Of `leases_`.
    std::shared_ptr<Event> done;
  };

  // The stream has nothing to run between these two events.
  struct Stall {
    std::shared_ptr<Event> idle;
    std::shared_ptr<Event> copied;
  };

  DeviceCache(const ModelSpec& spec, std::unique_ptr<ExpertCache> host,
              Stream& stream, std::unique_ptr<Stream> copies, Buffer memory,
              int slots, bool prefetch);

  std::byte* SlotData(int slot) const {
    return memory_.get() + slot * slot_bytes_;
  }

  // Queues the copy to a slot that is available.
  void Copy(ExpertId id, const ExpertWeights& from);
  // Copies up to `most` of the next layer's likely experts, from the host's.
  void CopyAhead(int most);
  // Forgets, and returns, the event of a copy that was made ahead.
  std::shared_ptr<Event> TakeArrival(int slot);
  // Holds later waves back until `copied`.
  void Await(std::shared_ptr<Event> copied);
  absl::Status RunHits(WaveRunner run_wave);
  absl::Status CopyAndRun(std::span<const ReadyExpert> experts,
                          WaveRunner run_wave);
  // These run the first `count` of `ready_`.
  absl::Status RunInWaves(int count, WaveRunner run_wave);
  absl::Status RunWave(int count, WaveRunner run_wave);
  void AddRunning(int count, std::shared_ptr<Event> done);
  // Lets later copies have the slots of the oldest running wave.
  void RetireWave();
  // By layer, what `FillDevice` copies.
  std::vector<std::vector<ExpertDemand>> ChooseFilling() const;
  void DropReady();
  void PublishCounts();
  void PublishPlaces();

  const ModelSpec& spec_;
  const int64_t slot_bytes_;
  const bool may_prefetch_;
  int experts_ = 0;  // Of the model.
  const std::unique_ptr<ExpertCache> host_;
  Stream& stream_;
  const Buffer memory_;  // [slots][slot_bytes_]
  const std::unique_ptr<Stream> copies_;

  EvictionPolicy policy_;
  SlotTable table_;  // An expert is ready as soon as its copy is queued.
  Prefetcher prefetcher_;
  bool shard_fits_ = false;
  std::vector<ExpertId> warm_;
  // By slot: after a copy that was made ahead, until it is known to be over.
  std::vector<std::shared_ptr<Event>> arrivals_;
  int arriving_ = 0;      // How many of those are set.
  bool copying_ = false;  // Whether `copies_` may have work.
  int layer_ = 0;
  bool located_ = false;  // Whether `Locate` came before the request in hand.
  std::vector<ExpertDemand> misses_;
  std::vector<Lease> ready_;     // Requested experts that have yet to be run.
  std::deque<Running> running_;  // Oldest first.
  std::deque<Lease> leases_;     // Of those, in the same order.
  std::vector<Stall> stalls_;
  CacheStats counts_;
  int64_t placed_ =
      0;  // How many experts had ever come when `places_` was made.

  // Kept only for their capacity.
  std::vector<ExpertVotes> likely_misses_;
  std::vector<ReadyExpert> wave_;
  std::vector<ReadyExpert> to_copy_;
  std::vector<ReadyExpert> to_keep_;

  mutable absl::Mutex mutex_;
  CacheStats published_ ABSL_GUARDED_BY(mutex_);  // For other threads.
  std::string places_ ABSL_GUARDED_BY(mutex_);  // Of the device's slots alone.
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_TIERS_DEVICE_CACHE_H_
