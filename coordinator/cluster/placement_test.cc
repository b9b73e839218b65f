#include <algorithm>
#include <random>
#include <vector>

#include "coordinator/cluster/rebalancer.h"
#include "coordinator/cluster/sharding.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace amoeba {
namespace {

using ::testing::ElementsAre;

Placement Unplaced(int layers, int experts) {
  return {.owners =
              std::vector(layers, std::vector<int32_t>(experts, kNoRank))};
}

int Held(const Placement& placement, int32_t rank) {
  int held = 0;
  for (const auto& owners : placement.owners) {
    held += static_cast<int>(std::ranges::count(owners, rank));
  }
  return held;
}

TEST(Reshard, SharesEveryLayerByWeight) {
  const Placement placement = Reshard(
      Unplaced(4, 32), std::vector<Shareholder>{{.weight = 1}, {.weight = 3}});
  for (const auto& owners : placement.owners) {
    EXPECT_EQ(std::ranges::count(owners, 0), 8);
    EXPECT_EQ(std::ranges::count(owners, 1), 24);
  }
}

TEST(Reshard, SpreadsTheLayersOfADenseModel) {
  const Placement two = Reshard(Unplaced(30, 1), std::vector<Shareholder>(2));
  EXPECT_EQ(Held(two, 0), 15);
  const Placement three = Reshard(two, std::vector<Shareholder>{{0}, {1}, {}});
  for (const int32_t rank : {0, 1, 2}) EXPECT_NEAR(Held(three, rank), 10, 1);
}

TEST(Reshard, MovesOnlyOrphansAndANewcomersShard) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    constexpr int kLayers = 12;
    const int experts = std::vector{1, 6, 64}[seed % 3];
    Placement placement = Unplaced(kLayers, experts);
    std::vector<Shareholder> ranks;
    for (int change = 0; change < 12; ++change) {
      if (ranks.size() > 1 && random() % 2 == 0) {
        ranks.erase(ranks.begin() + static_cast<int>(random() % ranks.size()));
      } else {
        ranks.push_back({.weight = 1.0 + static_cast<double>(random() % 3)});
      }
      const Placement next = Reshard(placement, ranks);
      for (int layer = 0; layer < kLayers; ++layer) {
        for (int expert = 0; expert < experts; ++expert) {
          const int32_t was = placement.owners[layer][expert];
          const int32_t is = ranks.at(next.owners[layer][expert]).old_rank;
          const bool orphan =
              std::ranges::count(ranks, was, &Shareholder::old_rank) == 0;
          ASSERT_TRUE(is == was || is == kNoRank || orphan);
        }
      }
      double total = 0;
      for (const Shareholder& rank : ranks) total += rank.weight;
      for (int32_t rank = 0; rank < std::ssize(ranks); ++rank) {
        ASSERT_NEAR(Held(next, rank),
                    kLayers * experts * ranks[rank].weight / total, 3);
        ranks[rank].old_rank = rank;
      }
      placement = next;
    }
  }
}

class RebalancerTest : public testing::Test {
 protected:
  bool Look(const std::vector<int32_t>& rows,
            const std::vector<double>& speeds = {1, 1}) {
    rebalancer_.Observe(std::vector<std::vector<int32_t>>{rows});
    EXPECT_FALSE(rebalancer_.AfterStep(speeds, placement_));
    return rebalancer_.AfterStep(speeds, placement_);
  }

  Rebalancer rebalancer_{{.interval_steps = 2}, std::vector{4}};
  Placement placement_ = {.version = 1, .owners = {{0, 0, 1, 1}}};
};

TEST_F(RebalancerTest, PartsTwoHotExpertsAndThenRests) {
  EXPECT_TRUE(Look({1000, 900, 10, 10}));
  EXPECT_EQ(placement_.version, 2);
  EXPECT_NE(placement_.owners[0][0], placement_.owners[0][1]);
  EXPECT_EQ(Held(placement_, 0), 2);
  EXPECT_FALSE(Look({1000, 900, 10, 10}));
}

TEST_F(RebalancerTest, MovesNothingThatSavesLessThanItsLoads) {
  EXPECT_FALSE(Look({100, 90, 1, 1}));
}

TEST_F(RebalancerTest, IgnoresSlightSkew) {
  EXPECT_FALSE(Look({105000, 105000, 95000, 95000}));
}

TEST_F(RebalancerTest, GivesTheHotExpertsToTheFasterRank) {
  EXPECT_TRUE(Look({4000, 4000, 1000, 1000}, {1, 4}));
  EXPECT_THAT(placement_.owners[0], ElementsAre(1, 1, 0, 0));
}

}  // namespace
}  // namespace amoeba
