#include "cache/tiers/expert_cache.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <random>
#include <thread>

#include "absl/base/config.h"
#include "absl/time/clock.h"
#include "cache/tiers/cache_harness.h"
#include "kernels/reference/backend.h"
#include "kernels/testing/deferred_backend.h"

namespace {
thread_local int64_t allocations = 0;
}  // namespace

#if defined(ABSL_HAVE_ADDRESS_SANITIZER) || defined(ABSL_HAVE_THREAD_SANITIZER)
// A sanitizer has its own `new`, which calls this.
extern "C" void __sanitizer_malloc_hook(const volatile void*, size_t) {
  ++allocations;
}
#else
void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
#endif

namespace amoeba::cache_test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::UnorderedElementsAreArray;

TEST(ExpertCacheTest, OneSlotServesAWholeLayerAndReadsEachExpertOnce) {
  for (int seed = 0; seed < 3; ++seed) {
    Harness h({1, 4}, MakeDeferredBackend(MakeReferenceBackend(), seed));
    for (int layer = 0; layer < kLayers; ++layer) {
      EXPECT_EQ(h.Use(layer, FirstExperts(kExperts)), FirstExperts(kExperts));
    }
    h.ExpectRightWeightsAndNoLease();
    const CacheStats stats = h.cache->stats();
    EXPECT_EQ(stats.bytes_read, kLayers * kExperts * kExpertBytes);
    EXPECT_EQ(stats.misses, kLayers * kExperts);
    EXPECT_EQ(stats.evictions, kLayers * kExperts - 1);
  }
}

TEST(ExpertCacheTest, KeepsToALimitThatChangesWhileItPrefetches) {
  std::mt19937 random(1);
  Harness h({16, 3});
  h.cache->SetShard(Owning(0, kExperts), 0);
  for (int step = 0; step < 200; ++step) {
    const auto limit = static_cast<int>(1 + random() % 16);
    h.cache->Limit(limit);
    EXPECT_LE(h.cache->stats().resident, limit);
    for (int layer = 0; layer < kLayers; ++layer) {
      h.Use(layer, FirstExperts(static_cast<int>(1 + random() % 6)));
      h.cache->Prefetch((layer + 1) % kLayers, {{{0, 16}, {1, 16}, {7, 16}}});
    }
    h.ExpectRightWeightsAndNoLease();
    EXPECT_LE(h.cache->stats().resident, limit);
  }
}

TEST(ExpertCacheTest, ResidentExpertsRunWithoutWaitingForLoads) {
  std::atomic<bool> disk_works = true;
  Harness h({4, 1});
  h.before_read = [&] { return Eventually([&] { return disk_works.load(); }); };
  h.Use(0, {5, 7});
  disk_works = false;
  h.before_wave = [&](auto) { return disk_works = true; };
  EXPECT_THAT(h.Use(0, {1, 5, 7}), ElementsAre(5, 7, 1));
  EXPECT_EQ(h.cache->stats().hits, 2);
}

TEST(ExpertCacheTest, ARightGuessIsAHitAndAWrongOneIsCounted) {
  Harness h({6, 3});
  h.cache->SetShard(Owning(0, kExperts - 1), 0);
  ASSERT_TRUE(h.cache->prefetches());
  // The first is another rank's, and the last is past half of the slots.
  h.cache->Prefetch(1,
                    std::to_array<ExpertVotes>(
                        {{kExperts - 1, 8}, {4, 7}, {5, 6}, {6, 5}, {7, 4}}));
  ASSERT_TRUE(Eventually([&] { return h.cache->stats().resident == 3; }));
  h.Use(1, {4, 6, 8});
  h.ExpectRightWeightsAndNoLease();
  const CacheStats stats = h.cache->stats();
  EXPECT_EQ(stats.hits, 2);
  EXPECT_EQ(stats.prefetch_useful_bytes, 2 * kExpertBytes);
  EXPECT_EQ(stats.prefetch_wasted_bytes, kExpertBytes);
  EXPECT_EQ(stats.bytes_read, 4 * kExpertBytes);
}

TEST(ExpertCacheTest, GuessesAtMoreThanFitsNeverReadAnExpertTwiceInAStep) {
  for (int slots = 1; slots < 2 * kExperts; ++slots) {
    Harness h({slots, 3});
    h.cache->SetShard(Owning(0, kExperts), 0);
    std::vector<ExpertVotes> all;
    for (const int expert : FirstExperts(kExperts)) all.push_back({expert, 99});
    for (int layer = 0; layer < kLayers; ++layer) {
      h.Request(layer, FirstExperts(kExperts));
      if (layer + 1 < kLayers) h.cache->Prefetch(layer + 1, all);
      ASSERT_EQ(h.Run().status(), absl::OkStatus());
    }
    h.ExpectRightWeightsAndNoLease();
    EXPECT_EQ(h.cache->stats().bytes_read, kLayers * kExperts * kExpertBytes)
        << slots << " slots";
  }
}

TEST(ExpertCacheTest, ReadersRefillSlotsWhileEachWaveRuns) {
  Harness h({4, 2});
  int done = 0;
  h.before_wave = [&](std::span<const ReadyExpert> wave) {
    const int loadable = std::min(done + 4, kExperts);
    // Until the last few, a wave leaves the readers most of the slots.
    EXPECT_TRUE(wave.size() == 1 || loadable == kExperts);
    done += static_cast<int>(wave.size());
    return Eventually(
        [&] { return h.cache->stats().bytes_read == loadable * kExpertBytes; });
  };
  h.Request(0, FirstExperts(kExperts));
  EXPECT_EQ(h.Run().status(), absl::OkStatus());
}

TEST(ExpertCacheTest, OneMissIsReadByThreeThreadsAtOnce) {
  std::atomic<int> reading = 0;
  Harness h({1, 3});
  h.before_read = [&] {
    ++reading;
    return Eventually([&] { return reading == 3; });
  };
  h.Request(0, {0});
  EXPECT_EQ(h.Run().status(), absl::OkStatus());
}

TEST(ExpertCacheTest, HitsRunInOneWaveAndAllocateNothing) {
  Harness h({8, 2});
  h.Use(0, FirstExperts(8));
  std::vector<ExpertDemand> demands;
  for (const int expert : FirstExperts(8)) demands.push_back({expert, 1});
  auto done = MakeReferenceBackend()->CreateStream({}).value()->Record();
  int waves = 0;

  const int64_t allocations_before = allocations;
  h.cache->Request(0, demands);
  const absl::Status status = h.cache->Run([&](auto) {
    ++waves;
    return done;
  });
  EXPECT_EQ(allocations, allocations_before);
  EXPECT_EQ(status, absl::OkStatus());
  EXPECT_EQ(waves, 1);
  EXPECT_EQ(h.cache->stats().leased, 0);
}

TEST(ExpertCacheTest, AReadErrorNamesTheFileAndLeavesTheCacheUsable) {
  std::atomic<bool> disk_works = false;
  Harness h({2, 3});
  h.before_read = [&] { return disk_works.load(); };
  h.Request(0, {0, 1, 2});
  EXPECT_THAT(h.Run().status().message(), HasSubstr(h.checkpoint.path()));
  disk_works = true;
  EXPECT_THAT(h.Use(0, {0, 1, 2}), UnorderedElementsAreArray({0, 1, 2}));
  h.ExpectRightWeightsAndNoLease();
}

TEST(ExpertCacheTest, AShardThatFitsLoadsByItselfAndReplacesTheLastOne) {
  Harness h({3 * kLayers, 2});
  const auto has_read = [&](int experts) {
    return Eventually(
        [&] { return h.cache->stats().bytes_read == experts * kExpertBytes; });
  };
  h.cache->SetShard(Owning(0, 3), 0);
  ASSERT_TRUE(has_read(3 * kLayers));
  h.cache->SetShard(Owning(2, 3), 0);
  ASSERT_TRUE(has_read(5 * kLayers));
  for (int layer = 0; layer < kLayers; ++layer) h.Use(layer, {2, 3, 4});
  EXPECT_EQ(h.cache->stats().misses, 0);
  h.ExpectRightWeightsAndNoLease();
}

TEST(ExpertCacheTest, AShardThatDoesNotFitLoadsOnlyOnDemand) {
  Harness h({3 * kLayers - 1, 2});
  h.cache->SetShard(Owning(0, 3), 0);
  h.Use(1, {2});
  absl::SleepFor(absl::Milliseconds(20));
  EXPECT_EQ(h.cache->stats().bytes_read, kExpertBytes);
}

// Only what a cache asks of a back end.
class InPlaceBackend final : public Backend {
 public:
  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    return MakeReferenceBackend()->Allocate(bytes);
  }
  int64_t StreamBytes(const OpLimits&) const override { return 0; }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      const OpLimits& limits) override {
    return MakeReferenceBackend()->CreateStream(limits);
  }
  void PackWeights(const MatrixShape&, const std::byte*,
                   std::byte*) const override {
    ADD_FAILURE() << "a reader packed an expert";
  }
  bool packs_in_place() const override { return true; }
};

TEST(ExpertCacheTest, AnExpertIsBorrowedThenReadIntoItsSlotAndThenPacked) {
  const FakeCheckpoint checkpoint(kLayers, kExperts, kShape);
  ModelSpec spec = checkpoint.spec();
  ExpertSpec& expert = spec.layers[1].ffn.experts[2];
  for (WeightRef* matrix : {&expert.gate, &expert.up, &expert.down}) {
    matrix->offset -= matrix->offset % 4;
  }
  InPlaceBackend backend;
  const auto reader = WeightReader::Open(spec, {}).value();
  const auto cache = ExpertCache::Create(spec, *reader, backend, {8}).value();
  cache->SetShard(Owning(0, 0), 0);  // It fits, and nothing loads by itself.
  for (const ExpertWeights::Form form :
       {ExpertWeights::kReadOnly, ExpertWeights::kPlain,
        ExpertWeights::kPacked}) {
    cache->Request(1, std::array{ExpertDemand{2, 1}});
    std::vector<ExpertWeights::Form> forms;
    const auto run = [&](std::span<const ReadyExpert> wave) {
      forms.push_back(wave[0].weights.form);
      EXPECT_TRUE(checkpoint.Matches(expert.gate, wave[0].weights.gate.data));
      EXPECT_TRUE(checkpoint.Matches(expert.down, wave[0].weights.down.data));
      return backend.CreateStream({}).value()->Record();
    };
    EXPECT_EQ(cache->Run(run), absl::OkStatus());
    EXPECT_THAT(forms, ElementsAre(form));
  }
  EXPECT_EQ(cache->stats().bytes_read, kExpertBytes);
}

TEST(ExpertCacheTest, UnusedSlotsTakeNoMemory) {
  constexpr int kSlots = 10'000;
  Harness h({kSlots, 1});
  const std::byte* first_slot = nullptr;
  h.before_wave = [&](std::span<const ReadyExpert> wave) {
    if (first_slot == nullptr) first_slot = wave[0].weights.gate.data;
    return true;
  };
  h.Use(0, FirstExperts(kExperts));
  const int64_t bytes = kSlots * ExpertCache::SlotBytes(h.checkpoint.spec());
  std::vector<unsigned char> pages(CeilDiv(bytes, getpagesize()));
  ASSERT_EQ(mincore(const_cast<std::byte*>(first_slot), bytes, pages.data()),
            0);
  // The used ones may have touched two huge pages.
  EXPECT_LE(std::ranges::count(pages, 1) * getpagesize(), 4 << 20);
}

TEST(ExpertCacheTest, ASlotIsOnlyAsLargeAsTheLargestExpert) {
  const MatrixShape small = {WeightType::kF32, 32, 8};
  const MatrixShape large = {WeightType::kF16, 32, 1025};
  ModelSpec spec;
  spec.layers.resize(2);
  spec.layers[0].ffn.experts = {{{0, 0, large}, {0, 0, small}, {0, 0, small}}};
  spec.layers[1].ffn.experts = {{{0, 0, small}, {0, 0, small}, {0, 0, large}}};
  EXPECT_EQ(ExpertCache::SlotBytes(spec), 65536 + 64 + 2 * 1024);
}

TEST(ExpertCacheTest, RandomUseWithFaultsAlwaysRunsTheRightWeights) {
  for (int seed = 0; seed < 240 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::atomic<int> reads_until_error = 0;
    const auto some_slots = [&] {
      const int most = random() % 2 == 0 ? 4 : kLayers * kExperts;
      return static_cast<int>(1 + random() % most);
    };
    const ExpertCache::Options options = {some_slots(), 1 + seed % 4};
    Harness h = seed < 60 ? Harness(options, MakeDeferredBackend(
                                                 MakeReferenceBackend(), seed))
                          : OnDevice(some_slots(), options, seed);
    h.before_read = [&] { return --reads_until_error != 0; };
    h.before_wave = [&](auto) { return random() % 40 != 0; };
    int completed = 0;
    for (int step = 0; step < 60; ++step) {
      if (random() % 10 == 0) {
        h.cache->SetShard(Owning(random() % 6, random() % 6), 0);
      }
      const bool faulty = random() % 8 == 0;
      if (faulty) reads_until_error = 1 + random() % 6;
      std::vector<int> experts = FirstExperts(kExperts);
      std::ranges::shuffle(experts, random);
      experts.resize(random() % (kExperts + 1));
      h.Request(step % kLayers, experts);
      if (h.cache->prefetches() && !faulty) {
        const ExpertVotes guess = {static_cast<int>(random() % kExperts),
                                   static_cast<int>(1 + random() % 30)};
        h.cache->Prefetch((step + 1) % kLayers, {&guess, 1});
      }
      if (random() % 10 != 0) {  // Otherwise it is abandoned.
        const absl::StatusOr<std::vector<int>> order = h.Run();
        if (order.ok()) {
          ++completed;
          EXPECT_THAT(*order, UnorderedElementsAreArray(experts));
        } else {
          EXPECT_TRUE(faulty || absl::IsAborted(order.status()));
        }
      }
      reads_until_error = 0;
      if (random() % 20 == 0) h.ExpectRightWeightsAndNoLease();
    }
    h.ExpectRightWeightsAndNoLease();
    EXPECT_GT(completed, 20);
  }
}

}  // namespace
}  // namespace amoeba::cache_test
