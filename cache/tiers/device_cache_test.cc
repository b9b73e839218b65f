// expert_cache_test.cc also puts both tiers through random use with faults.
#include "cache/tiers/device_cache.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>

#include "cache/tiers/cache_harness.h"

namespace amoeba::cache_test {
namespace {

using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

// A wave that runs for as long as the test likes.
class HeldEvent final : public Event {
 public:
  bool Done() override { return !held; }
  void Synchronize() override { EXPECT_FALSE(held) << "a wave was waited for"; }

  bool held = true;
};

TEST(DeviceCacheTest, OneSlotInEachTierServesAWholeLayer) {
  for (int seed = 0; seed < 9; ++seed) {
    Harness h = OnDevice(1, {1, 3}, seed);
    for (int layer = 0; layer < kLayers; ++layer) {
      EXPECT_EQ(h.Use(layer, FirstExperts(kExperts)), FirstExperts(kExperts));
    }
    h.ExpectRightWeightsAndNoLease();
    const CacheStats stats = h.cache->stats();
    EXPECT_EQ(stats.bytes_read, kLayers * kExperts * kExpertBytes);
    EXPECT_EQ(stats.bytes_copied,
              kLayers * kExperts * ExpertCache::SlotBytes(h.checkpoint.spec()));
  }
}

TEST(DeviceCacheTest, EachTierSeesOnlyTheMissesOfTheOneBefore) {
  Harness h = OnDevice(2, {5, 1}, 0);
  h.Use(0, {0, 1});
  h.Use(0, {0, 1});
  h.Use(0, {2, 3});
  EXPECT_THAT(h.Use(0, {0, 3}), ElementsAre(3, 0));
  h.ExpectRightWeightsAndNoLease();
  const CacheStats stats = h.cache->stats();
  EXPECT_THAT((std::array{stats.slots, stats.resident, stats.hits, stats.misses,
                          stats.evictions}),
              ElementsAre(2, 2, 3, 5, 3));
  EXPECT_THAT((std::array{stats.host_slots, stats.host_resident,
                          stats.host_hits, stats.host_misses}),
              ElementsAre(5, 4, 1, 4));
  EXPECT_EQ(stats.bytes_read, 4 * kExpertBytes);
}

TEST(DeviceCacheTest, ReadsAndCopiesGoOnWhileWavesRun) {
  // With one host slot, each read needs the copy before it to be done.
  Harness h = OnDevice(kExperts, {1, 1}, 0);
  auto running = std::make_shared<HeldEvent>();
  h.Request(0, FirstExperts(kExperts));
  EXPECT_EQ(h.cache->Run([&](auto) { return running; }), absl::OkStatus());
  EXPECT_EQ(h.cache->stats().resident, kExperts);
  running->held = false;
}

TEST(DeviceCacheTest, MissesRunInSeveralWavesSoThatCopiesOverlapThem) {
  Harness h = OnDevice(kExperts, {kExperts, 1}, 0);
  h.Use(0, FirstExperts(kExperts));
  std::vector<size_t> sizes;
  h.before_wave = [&](std::span<const ReadyExpert> wave) {
    sizes.push_back(wave.size());
    return true;
  };
  h.Use(0, FirstExperts(kExperts));
  EXPECT_THAT(sizes, ElementsAre(kExperts));
  sizes.clear();
  h.Use(1, FirstExperts(8));
  EXPECT_THAT(sizes, testing::Each(testing::Le(2u)));
}

TEST(DeviceCacheTest, CopiesTheNextLayersLikelyExpertsDuringThisOne) {
  for (int seed = 0; seed < 20; ++seed) {
    // The host holds every expert, as on most desktops.
    Harness h = OnDevice(8, {kLayers * kExperts, 1}, seed);
    h.cache->SetShard(Owning(0, kExperts), 0);
    h.Use(1, {4, 5, 6});
    for (int i = 0; i < 20; ++i) h.Use(2, FirstExperts(8));
    ASSERT_TRUE(h.cache->prefetches());
    h.Request(0, {1});
    h.cache->Prefetch(1, std::array{ExpertVotes{4, 99}, ExpertVotes{5, 99},
                                    ExpertVotes{6, 99}});
    ASSERT_TRUE(h.Run().ok());
    const int64_t misses = h.cache->stats().misses;
    EXPECT_THAT(h.Use(1, {4, 5, 7}), UnorderedElementsAre(4, 5, 7));
    h.ExpectRightWeightsAndNoLease();
    const CacheStats stats = h.cache->stats();
    EXPECT_EQ(stats.misses - misses, 1);
    const int64_t bytes = ExpertCache::SlotBytes(h.checkpoint.spec());
    EXPECT_EQ(stats.prefetch_useful_bytes, 2 * bytes);
    EXPECT_EQ(stats.prefetch_wasted_bytes, bytes);
  }
}

TEST(DeviceCacheTest, WantsNoGuessesIfNothingCanMiss) {
  Harness h = OnDevice(kLayers * 5, {1, 1}, 0);
  h.cache->SetShard(Owning(0, 5), 0);
  EXPECT_FALSE(h.cache->prefetches());
}

TEST(DeviceCacheTest, FillsItsFreeSlotsWithTheHotSetAndThenEachLayerAlike) {
  Harness h = OnDevice(5, {2, 1}, 0);
  h.cache->Warm(std::array{HotExpert{{2, 9}, 1}, HotExpert{{0, 0}, 1},
                           HotExpert{{1, 3}, 1}});
  h.cache->SetShard(Owning(3, 7), 0);
  h.cache->FillDevice([] { return false; });
  EXPECT_EQ(h.cache->stats().resident, 0);
  h.cache->FillDevice([] { return true; });
  h.Use(0, {3, 4});
  h.Use(1, {3});
  h.Use(2, {3, 9});
  h.ExpectRightWeightsAndNoLease();
  EXPECT_EQ(h.cache->stats().misses, 0);
}

TEST(DeviceCacheTest, ExpertsThatRunOnTheHostAreNotCopied) {
  Harness h = OnDevice(4, {1, 1}, 0);
  std::vector<int> on_host;
  h.Request(0, {1, 2, 3});
  auto done = std::make_shared<HeldEvent>();
  done->held = false;
  EXPECT_EQ(static_cast<DeviceCache&>(*h.cache).RunSplit(
                [&](auto) { return done; }, std::array{1, 3},
                [&](std::span<const ReadyExpert> wave) {
                  for (const auto& [expert, weights] : wave) {
                    on_host.push_back(expert);
                    EXPECT_TRUE(h.checkpoint.Matches(
                        h.checkpoint.expert(0, expert).up, weights.up.data));
                  }
                }),
            absl::OkStatus());
  EXPECT_THAT(on_host, UnorderedElementsAre(1, 3));
  EXPECT_EQ(h.cache->stats().resident, 1);
}

}  // namespace
}  // namespace amoeba::cache_test
