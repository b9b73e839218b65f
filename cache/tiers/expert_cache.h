#ifndef AMOEBA_CACHE_TIERS_EXPERT_CACHE_H_
#define AMOEBA_CACHE_TIERS_EXPERT_CACHE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cache/io/ready_expert.h"
#include "cache/io/weight_reader.h"
#include "cache/policy/expert_id.h"
#include "kernels/backend.h"
#include "model/protocol/control.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// Keeps experts in a bounded number of slots, and loads the others from the
// checkpoint on reader threads of its own. One thread drives it; `stats` and
// `Places` may be called from any.
//
// A request whose experts are all resident allocates nothing and wakes no
// thread. The three matrices of a miss go to different readers, so it takes
// three readers to load one expert at full speed. `CacheStats::bytes_read`
// counts experts only.
class ExpertCache {
 public:
  struct Options {
    int slots = 1;
    int reader_threads = 1;  // Each takes `WeightReader::StagingBytes`.
    bool prefetch = true;
  };

  // The size of a slot, which holds any expert of the model. It is a little
  // larger for a back end that `packs_in_place`.
  static int64_t SlotBytes(const ModelSpec& spec, bool may_be_plain = false);

  // Makes slots in host memory, from which a device that has its own memory can
  // only copy: see device_cache.h. The arguments outlive the cache.
  static absl::StatusOr<std::unique_ptr<ExpertCache>> Create(
      const ModelSpec& spec, WeightReader& reader, Backend& backend,
      const Options& options);

  virtual ~ExpertCache() = default;

  // Names the distinct experts that `layer` needs next, pins those that are
  // resident and starts to load the rest. Does not wait for loads. Abandons an
  // earlier request that was never run.
  virtual void Request(int layer, std::span<const ExpertDemand> demands) = 0;

  // Whether `Prefetch` is worth calling: not if the whole shard fits.
  virtual bool prefetches() const = 0;
  // Names the experts that the next request, for `layer`, is likely to have,
  // likeliest first. They are kept or read, as `Prefetcher` decides.
  virtual void Prefetch(int layer, std::span<const ExpertVotes> likely) = 0;

  // Queues the work for a wave of experts, and returns an event after it. The
  // wave's slots stay pinned until that event is done. An error ends `Run`, and
  // means that nothing was queued. A null event pins them until `Release`, and
  // needs a request that has no more experts than there are slots.
  using WaveRunner = absl::FunctionRef<absl::StatusOr<std::shared_ptr<Event>>(
      std::span<const ReadyExpert>)>;

  // Hands every requested expert to `run_wave` once: first the resident ones,
  // then the others as they arrive. One slot is enough. After an error, the
  // cache is still usable.
  virtual absl::Status Run(WaveRunner run_wave) = 0;
  // Gives `done` to the waves that had no event. It must follow their `Run`.
  virtual void Release(const std::shared_ptr<Event>& done) = 0;

  // If `id` is resident in host memory, has `copy` queue a copy of it, and pins
  // it until that event is done. This does not count as a use.
  using Copier =
      absl::FunctionRef<std::shared_ptr<Event>(const ExpertWeights&)>;
  virtual void Lend(ExpertId /*id*/, Copier /*copy*/) {}

  // Waits for the last `Run`'s copies to a device, and counts how long they
  // held it up. Nothing else depends on it, so call it only before blocking
  // anyway.
  virtual void AwaitCopies() {}

  // Drops any request, and waits until no slot is pinned.
  virtual void Quiesce() = 0;

  // For a cache in host memory, after `Quiesce`: keeps to `slots` of those that
  // it was made with. On return, the others' memory has gone back to the
  // system.
  virtual void Limit(int /*slots*/) {}

  // Says which experts this worker serves: those whose owner is `rank`. Others
  // are evicted first. If all of them fit, the readers load them whenever no
  // request is waiting.
  virtual void SetShard(const Placement& placement, int rank) = 0;

  // Copies experts of the shard to a device's free slots, any hot set first,
  // for as long as `go_on` agrees. A failure is left for a request to meet.
  virtual void FillDevice(absl::FunctionRef<bool()> /*go_on*/) {}

  // The experts of the shard that have slots, the most valuable first.
  virtual std::vector<HotExpert> HotSet() const = 0;
  // Takes up an earlier run's hot set. From the next `SetShard` on, the readers
  // load it into spare slots whenever no request is waiting.
  virtual void Warm(std::span<const HotExpert> hot) = 0;

  virtual CacheStats stats() const = 0;
  // As `Heartbeat::expert_places`.
  virtual std::string Places() const = 0;
};

// What `ExpertCache::Places` gives if each expert is at `place_of` it.
template <typename PlaceOf>
std::string MapExperts(const ModelSpec& spec, const PlaceOf& place_of) {
  std::string places;
  for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
    for (int expert = 0; expert < std::ssize(spec.layers[layer].ffn.experts);
         ++expert)
      places += static_cast<char>(place_of(ExpertId{layer, expert}));
  }
  return places;
}

}  // namespace amoeba

#endif  // AMOEBA_CACHE_TIERS_EXPERT_CACHE_H_
