#include "cache/policy/eviction_policy.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "base/file.h"
#include "base/testing/shared_data.h"
#include "cache/trace/replay.h"

namespace amoeba {
namespace {

TEST(EvictionPolicyTest, HitsInACacheSmallerThanOneTokensExperts) {
  Trace trace = {.layers = 16, .experts = 2};
  for (int i = 0; i < 100 * 16; ++i)
    trace.visits.push_back({i % 16, {{0, 1}, {1, 1}}});
  EXPECT_EQ(LruHitRate(trace, 16, false), 0);
  // The visited layer takes two slots, so at most 14 of the 32 can stay.
  EXPECT_GT(HitRate(trace, 16), 0.42);
}

TEST(EvictionPolicyTest, ForeseesARepeatingPhraseOfFourTokens) {
  // Rates mislead here, since the longest unused expert always comes next.
  Trace trace = {.layers = 8, .experts = 4};
  for (int i = 0; i < 300 * 8; ++i)
    trace.visits.push_back({i % 8, {{i / 8 % 4, 1}}});
  EXPECT_EQ(LruHitRate(trace, 16, true), 0);
  EXPECT_GT(HitRate(trace, 16), 0.9 * OptimalHitRate(trace, 16));
}

TEST(EvictionPolicyTest, ClosesMuchOfTheGapFromLruToTheOptimumOnRealTraces) {
  SKIP_WITHOUT_SHARED_DATA();
  // Percentages, as means over the traces, for an eighth, a quarter and a half.
  std::array<double, 3> ours = {};
  std::array<double, 3> lru = {};
  std::array<double, 3> optimum = {};
  for (const std::string name :
       {"gptoss_code", "gptoss_dialogue", "gptoss_prose", "granite_code",
        "granite_prose", "olmoe_prose"}) {
    const Trace trace =
        ParseTrace(
            ReadFile(SharedData("traces/" + name + ".jsonl"), kMaxTraceBytes)
                .value(),
            name)
            .value();
    for (int i = 0; i < 3; ++i) {
      const int slots = trace.layers * trace.experts / (8 >> i);
      const double hit_rate = HitRate(trace, slots);
      const double best_lru = std::max(LruHitRate(trace, slots, false),
                                       LruHitRate(trace, slots, true));
      EXPECT_GE(hit_rate, best_lru) << name << " with " << slots << " slots";
      ours[i] += 100 * hit_rate / 6;
      lru[i] += 100 * best_lru / 6;
      optimum[i] += 100 * OptimalHitRate(trace, slots) / 6;
    }
  }
  // These come from another implementation of the two.
  EXPECT_THAT(
      lru, testing::Pointwise(testing::DoubleNear(0.06), {37.6, 58.1, 83.3}));
  EXPECT_THAT(optimum, testing::Pointwise(testing::DoubleNear(0.06),
                                          {57.5, 77.0, 93.1}));
  const auto sum = [](const auto& it) { return it[0] + it[1] + it[2]; };
  EXPECT_GT((sum(ours) - sum(lru)) / (sum(optimum) - sum(lru)), 0.45)
      << testing::PrintToString(ours);
}

void Offer(EvictionPolicy& policy, std::initializer_list<ExpertId> ids) {
  for (const ExpertId id : ids) policy.SetEvictable(id, true);
}

void Use(EvictionPolicy& policy, int layer, std::vector<ExpertDemand> demands) {
  policy.Observe(layer, demands);
}

TEST(EvictionPolicyTest, AmongEqualsEvictsFromTheLayerThatIsFurthestAhead) {
  EvictionPolicy policy(4, 1);
  for (int i = 0; i < 4 * 1000 + 2; ++i) Use(policy, i % 4, {{0, 1}});
  EXPECT_EQ(policy.Victim(), std::nullopt);
  Offer(policy, {{0, 0}, {1, 0}, {2, 0}, {3, 0}});
  for (const int layer : {1, 0, 3, 2}) {
    EXPECT_EQ(policy.Victim(), (ExpertId{layer, 0}));
    policy.SetEvictable({layer, 0}, false);
  }
}

TEST(EvictionPolicyTest, APrefillDoesNotDisplaceWhatDecodingUses) {
  EvictionPolicy policy(1, 3);
  for (int i = 0; i < 20; ++i) Use(policy, 0, {{0, 1}});
  Use(policy, 0, {{1, 500}, {2, 100}});
  Offer(policy, {{0, 0}, {0, 1}, {0, 2}});
  for (const int expert : {2, 1, 0}) {
    EXPECT_EQ(policy.Victim(), (ExpertId{0, expert}));
    policy.SetEvictable({0, expert}, false);
  }
}

TEST(EvictionPolicyTest, EvictsWhatIsNotServedFirstHoweverHot) {
  EvictionPolicy policy(2, 2);
  for (int i = 0; i < 20; ++i) Use(policy, i % 2, {{0, 1}});
  Offer(policy, {{0, 0}, {0, 1}, {1, 1}});
  EXPECT_EQ(policy.Victim()->expert, 1);
  policy.SetServed({0, 0}, false);
  EXPECT_EQ(policy.Victim(), (ExpertId{0, 0}));
}

}  // namespace
}  // namespace amoeba
