#include "cache/tiers/expert_cache.h"

#include <glog/logging.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <limits>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/round.h"
#include "cache/io/borrower.h"
#include "cache/policy/eviction_policy.h"
#include "cache/policy/expert_sizes.h"
#include "cache/policy/load_queue.h"
#include "cache/policy/prefetcher.h"
#include "cache/policy/slot_table.h"
#include "cache/tiers/slot_layout.h"
#include "cache/tiers/slot_memory.h"

namespace amoeba {
namespace {

using Clock = std::chrono::steady_clock;

// After a start, and after each miss while the cache is filling, so that
// copying the other experts does not take the cores from a first request.
constexpr auto kBackgroundPause = std::chrono::milliseconds(250);

class ThreadedExpertCache final : public ExpertCache {
 public:
  ThreadedExpertCache(const ModelSpec& spec, WeightReader& reader,
                      const Backend& backend,
                      std::unique_ptr<SlotMemory> memory,
                      const Options& options)
      : spec_(spec),
        reader_(reader),
        backend_(backend),
        may_prefetch_(options.prefetch),
        memory_(std::move(memory)),
        borrower_(reader),
        policy_(layers(), MostExperts(spec)),
        table_(options.slots, layers(), MostExperts(spec), policy_),
        queue_(table_),
        prefetcher_(layers(), MostExperts(spec), policy_, table_),
        plain_(options.slots) {
    const int most_experts = MostExperts(spec);
    ready_.reserve(most_experts);
    wave_.reserve(most_experts);
    running_.reserve(most_experts);
    const int64_t staging_bytes = WeightReader::StagingBytes(spec);
    for (int i = 0; i < options.reader_threads; ++i) {
      readers_.emplace_back([this, staging_bytes] { ReadLoop(staging_bytes); });
    }
  }

  ~ThreadedExpertCache() override {
    Quiesce();
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    work_.SignalAll();
  }

  void Request(int layer, std::span<const ExpertDemand> demands) override {
    ReleaseFinished();
    borrower_.ReturnAll();
    BorrowWhileFilling(layer, demands);
    const absl::MutexLock lock(mutex_);
    DropRequest();
    policy_.set_forecasts(!shard_fits_);
    policy_.Observe(layer, demands);
    for (const ExpertDemand& demand : demands) {
      if (borrower_.InWave(demand.expert)) continue;
      const ExpertId id{layer, demand.expert};
      if (const std::optional<Lease> lease = table_.TryAcquire(id)) {
        ready_.push_back(*lease);
      } else {
        queue_.Demand(id);
        ++missing_;
      }
    }
    counts_.hits += std::ssize(ready_);
    counts_.misses += missing_ + std::ssize(borrower_.wave());
    if (prefetches()) {
      queue_.AbandonGuesses(layer);
      prefetcher_.Advance(layer, demands);
      queue_.SetGuesses(prefetcher_.guesses());
    }
    if (missing_ > 0 || prefetches()) WakeReader();
  }

  bool prefetches() const override { return may_prefetch_ && !shard_fits_; }

  void Prefetch(int layer, std::span<const ExpertVotes> likely) override {
    const absl::MutexLock lock(mutex_);
    prefetcher_.TakeVotes(layer, likely);
    queue_.SetGuesses(prefetcher_.guesses());
    WakeReader();
  }

  absl::Status Run(WaveRunner run_wave) override {
    absl::Status status = RunWaves(run_wave);
    if (!status.ok()) {
      const absl::MutexLock lock(mutex_);
      DropRequest();
    }
    return status;
  }

  void Release(const std::shared_ptr<Event>& done) override {
    for (Running& running : running_) {
      if (running.done == nullptr) running.done = done;
    }
    ReleaseFinished();
  }

  void Lend(ExpertId id, Copier copy) override {
    std::optional<Lease> lease;
    {
      const absl::MutexLock lock(mutex_);
      lease = table_.TryAcquire(id);
    }
    if (!lease) return;
    running_.push_back(
        {*lease, copy(LayoutOf(id).WeightsAt(memory_->data(lease->slot)))});
  }

  void Quiesce() override {
    {
      const absl::MutexLock lock(mutex_);
      DropRequest();
      if (std::exchange(hurrying_, false)) {
        background_resumes_ = Clock::now() + kBackgroundPause;
        work_.Signal();
      }
    }
    for (const Running& running : running_) running.done->Synchronize();
    ReleaseFinished();
    borrower_.ReturnAll();
  }

  void Limit(int slots) override {
    const absl::MutexLock lock(mutex_);
    const int before = table_.slots();
    if (slots == before) return;
    table_.Limit(slots);
    shard_fits_ = shard_size_ <= slots;
    while (table_.loads_past_limit()) arrival_.Wait(&mutex_);
    if (slots < before) memory_->ReleaseFrom(slots);
  }

  void SetShard(const Placement& placement, int rank) override {
    const absl::MutexLock lock(mutex_);
    std::deque<ExpertId> shard;
    for (int layer = 0; layer < layers(); ++layer) {
      const std::vector<int32_t>& owners = placement.owners[layer];
      CHECK_EQ(owners.size(), spec_.layers[layer].ffn.experts.size());
      for (int expert = 0; expert < std::ssize(owners); ++expert) {
        policy_.SetServed({layer, expert}, owners[expert] == rank);
        if (owners[expert] == rank) shard.push_back({layer, expert});
      }
    }
    shard_size_ = static_cast<int>(shard.size());
    shard_fits_ = shard_size_ <= table_.slots();
    if (!shard_fits_) shard.clear();
    std::erase_if(warm_, [&](ExpertId id) { return !policy_.IsServed(id); });
    shard.insert(shard.begin(), warm_.begin(), warm_.end());
    queue_.SetGuesses({});
    queue_.SetBackground(std::move(shard));
    background_resumes_ = Clock::now() + kBackgroundPause;
    catching_up_ = true;
    work_.Signal();
  }

  std::vector<HotExpert> HotSet() const override {
    const absl::MutexLock lock(mutex_);
    return table_.HotSet();
  }

  void Warm(std::span<const HotExpert> hot) override {
    const absl::MutexLock lock(mutex_);
    for (const HotExpert& expert :
         hot.first(std::min(hot.size(), static_cast<size_t>(table_.slots())))) {
      policy_.Recall(expert);
      warm_.push_back(expert.id);
    }
  }

  CacheStats stats() const override {
    const absl::MutexLock lock(mutex_);
    CacheStats stats = counts_;
    stats.slots = table_.slots();
    stats.resident = table_.resident();
    stats.leased = table_.leased();
    stats.evictions = table_.evictions();
    stats.prefetch_useful_bytes = prefetcher_.useful_bytes();
    stats.prefetch_wasted_bytes = prefetcher_.wasted_bytes();
    return stats;
  }

  std::string Places() const override {
    const absl::MutexLock lock(mutex_);
    return MapExperts(spec_, [&](ExpertId id) {
      if (!policy_.IsServed(id)) return ExpertPlace::kElsewhere;
      return table_.Contains(id) ? ExpertPlace::kMemory : ExpertPlace::kDisk;
    });
  }

 private:
  // An expert of a wave that has been queued.
  struct Running {
    Lease lease;
    std::shared_ptr<Event> done;
  };

  int layers() const { return static_cast<int>(spec_.layers.size()); }

  SlotLayout LayoutOf(ExpertId id) const {
    return {spec_, id, backend_.packs_in_place()};
  }

  // Whether a cache that will hold everything is still at least half empty.
  // Needs `mutex_`.
  bool IsFilling() const {
    return shard_fits_ && table_.resident() < table_.slots() / 2;
  }

  // The slots that are untouched leave room in the budget for borrowed pages.
  // Finding them may take a checksum, so it is done without the lock.
  void BorrowWhileFilling(int layer, std::span<const ExpertDemand> demands) {
    for (const ExpertDemand& demand : demands) {
      const ExpertId id{layer, demand.expert};
      {
        const absl::MutexLock lock(mutex_);
        if (!IsFilling()) return;
        if (table_.Contains(id)) continue;
        hurrying_ = true;
        background_resumes_ = Clock::now() + kBackgroundPause;
      }
      if (LayoutOf(id).plain) {
        borrower_.Borrow(id.expert, spec_.layers[layer].ffn.experts[id.expert]);
      }
    }
  }

  absl::Status RunWaves(WaveRunner run_wave) {
    if (!borrower_.wave().empty()) {
      const absl::Status status = run_wave(borrower_.wave()).status();
      borrower_.ClearWave();
      ABSL_RETURN_IF_ERROR(status);
    }
    while (true) {
      ABSL_RETURN_IF_ERROR(AwaitWave());
      if (wave_.empty()) return absl::OkStatus();
      ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Event> done, run_wave(wave_));
      {
        // Readers have only appended to `ready_` since the wave was chosen.
        const absl::MutexLock lock(mutex_);
        const std::span<const Lease> leases(ready_.data(), wave_.size());
        for (const Lease& lease : leases) {
          running_.push_back({lease, done});
          plain_[lease.slot] = false;
        }
        ready_.erase(ready_.begin(), ready_.begin() + std::ssize(leases));
      }
      ReleaseFinished();
    }
  }

  // Fills `wave_` from the front of `ready_`, or empties it if all have run.
  absl::Status AwaitWave() {
    const absl::MutexLock lock(mutex_);
    while (error_.ok() && ready_.empty() && missing_ > 0) {
      if (queue_.short_of_slots() && !running_.empty() &&
          running_.front().done != nullptr) {
        mutex_.unlock();
        running_.front().done->Synchronize();
        ReleaseFinished();
        mutex_.lock();
      } else {
        const auto start = Clock::now();
        arrival_.Wait(&mutex_);
        counts_.stall_micros +=
            (Clock::now() - start) / std::chrono::microseconds(1);
      }
    }
    ABSL_RETURN_IF_ERROR(error_);

    int count = static_cast<int>(ready_.size());
    if (count + missing_ > table_.slots()) {
      count = std::min(count, CeilDiv(table_.slots(), kWavesPerCache));
    }
    wave_.clear();
    for (const auto& [id, slot] : std::span(ready_).first(count)) {
      wave_.push_back({id.expert, LayoutOf(id).WeightsAt(memory_->data(slot))});
      if (plain_[slot]) wave_.back().weights.form = ExpertWeights::kPlain;
    }
    return absl::OkStatus();
  }

  // Ends the leases of the oldest waves, as far as they are done.
  void ReleaseFinished() {
    const Event* known_done = nullptr;
    auto end = running_.begin();
    for (; end != running_.end() && end->done != nullptr; ++end) {
      if (end->done.get() != known_done && !end->done->Done()) break;
      known_done = end->done.get();
    }
    if (end == running_.begin()) return;
    {
      const absl::MutexLock lock(mutex_);
      for (auto it = running_.begin(); it != end; ++it) {
        table_.Release(it->lease);
      }
      WakeReader();
    }
    running_.erase(running_.begin(), end);
  }

  // Needs `mutex_`.
  void DropRequest() {
    error_ = absl::OkStatus();
    if (ready_.empty() && missing_ == 0) return;
    queue_.CancelDemands();
    for (const Lease& lease : ready_) table_.Release(lease);
    ready_.clear();
    missing_ = 0;
    WakeReader();
  }

  // Needs `mutex_`. A reader that finds work wakes the next.
  void WakeReader() {
    if (queue_.has_waiting()) work_.Signal();
  }

  void ReadLoop(int64_t staging_bytes) {
    const auto staging =
        std::make_unique_for_overwrite<std::byte[]>(staging_bytes);
    const absl::MutexLock lock(mutex_);
    while (!stopping_) {
      const bool paused = Clock::now() < background_resumes_;
      const bool catch_up = catching_up_ && !hurrying_;
      const std::optional<LoadQueue::Read> read =
          queue_.Take(/*background=*/!paused && !catch_up);
      if (!read) {
        if (paused) {
          work_.WaitWithTimeout(
              &mutex_, absl::FromChrono(background_resumes_ - Clock::now()));
        } else if (catch_up) {
          mutex_.unlock();
          const bool more =
              reader_.CatchUp(std::span(staging.get(), staging_bytes));
          mutex_.lock();
          catching_up_ &= more;
        } else {
          work_.Wait(&mutex_);
        }
        continue;
      }
      const SlotLayout layout = LayoutOf(read->id);
      const WeightRef& weights = *layout.matrices[read->matrix];
      plain_[read->slot] = layout.plain;
      if (!read->demanded) {
        prefetcher_.CountRead(read->id, weights.shape.file_bytes());
      }
      WakeReader();
      mutex_.unlock();
      const absl::Status status =
          Read(layout, *read, std::span(staging.get(), staging_bytes));
      mutex_.lock();
      if (status.ok()) counts_.bytes_read += weights.shape.file_bytes();
      if (const auto outcome = queue_.Finish(*read, status)) Deliver(*outcome);
      if (read->slot >= table_.slots()) arrival_.Signal();
    }
  }

  absl::Status Read(const SlotLayout& layout, const LoadQueue::Read& read,
                    std::span<std::byte> staging) {
    ABSL_RETURN_IF_ERROR(memory_->Prepare(read.slot));
    const WeightRef& weights = *layout.matrices[read.matrix];
    std::byte* to = memory_->data(read.slot) + layout.offsets[read.matrix];
    if (!layout.plain)
      return reader_.Load(weights, backend_, staging, to).status();
    return reader_.ReadBlocks(weights,
                              to - weights.offset % WeightReader::kBlockBytes);
  }

  // Needs `mutex_`.
  void Deliver(const absl::StatusOr<Lease>& outcome) {
    --missing_;
    if (outcome.ok()) ready_.push_back(*outcome);
    error_.Update(outcome.status());
    arrival_.Signal();
  }

  const ModelSpec& spec_;
  WeightReader& reader_;
  const Backend& backend_;
  const bool may_prefetch_;
  const std::unique_ptr<SlotMemory> memory_;

  // Only for the driving thread.
  std::vector<ReadyExpert> wave_;
  Borrower borrower_;
  std::vector<Running> running_;  // Oldest first.

  mutable absl::Mutex mutex_;  // Guards the rest.
  absl::CondVar work_;
  absl::CondVar arrival_;
  EvictionPolicy policy_;
  SlotTable table_;
  LoadQueue queue_;
  Prefetcher prefetcher_;
  std::vector<bool> plain_;   // By slot: whether it has yet to be packed.
  std::vector<Lease> ready_;  // Requested experts that have yet to be run.
  int missing_ = 0;           // Requested experts that have yet to be loaded.
  absl::Status error_;        // Of the request's loads.
  // Only the driving thread changes these two.
  int shard_size_ = std::numeric_limits<int>::max();
  bool shard_fits_ = false;
  std::vector<ExpertId> warm_;
  Clock::time_point background_resumes_;
  bool catching_up_ = false;  // Whether `WeightReader::CatchUp` may have work.
  bool hurrying_ = false;     // Whether this step has missed while filling.
  CacheStats counts_;
  bool stopping_ = false;

  std::vector<std::jthread> readers_;  // Last, so that they are joined first.
};

}  // namespace

int64_t ExpertCache::SlotBytes(const ModelSpec& spec, bool may_be_plain) {
  int64_t bytes = 0;
  for (const LayerSpec& layer : spec.layers) {
    for (const ExpertSpec& expert : layer.ffn.experts) {
      bytes = std::max(bytes, SlotLayout(expert, may_be_plain).bytes);
    }
  }
  return may_be_plain ? RoundUp(bytes, WeightReader::kBlockBytes) : bytes;
}

absl::StatusOr<std::unique_ptr<ExpertCache>> ExpertCache::Create(
    const ModelSpec& spec, WeightReader& reader, Backend& backend,
    const Options& options) {
  if (options.slots < 1 || options.reader_threads < 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the expert cache needs at least one slot and one reader, but has ",
        options.slots, " and ", options.reader_threads));
  }
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<SlotMemory> memory,
      SlotMemory::Create(backend, options.slots,
                         SlotBytes(spec, backend.packs_in_place())));
  return std::make_unique<ThreadedExpertCache>(spec, reader, backend,
                                               std::move(memory), options);
}

}  // namespace amoeba
