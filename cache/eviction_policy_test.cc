#include "cache/eviction_policy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <list>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/shared_data.h"
#include "cache/slot_table.h"

namespace amoeba {
namespace {

// A trace is the visits to the layers, in order.
struct Visit {
  int layer = 0;
  std::vector<ExpertDemand> demands;
};

struct Trace {
  void Add(Visit visit) {
    layers = std::max(layers, visit.layer + 1);
    for (const ExpertDemand& demand : visit.demands) {
      experts = std::max(experts, demand.expert + 1);
    }
    uses += std::ssize(visit.demands);
    visits.push_back(std::move(visit));
  }

  int layers = 0;
  int experts = 0;
  double uses = 0;
  std::vector<Visit> visits;
};

// Each line after the first has a list of experts for each layer, in order, and
// no other lists.
Trace ReadTrace(const std::filesystem::path& path) {
  Trace trace;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string_view> parts =
        absl::StrSplit(line, absl::ByAnyChar("[]"));
    for (size_t i = 1; i < parts.size(); i += 2) {
      Visit visit = {static_cast<int>(i / 2)};
      for (const std::string_view id : absl::StrSplit(parts[i], ',')) {
        EXPECT_TRUE(
            absl::SimpleAtoi(id, &visit.demands.emplace_back(0, 1).expert));
      }
      trace.Add(std::move(visit));
    }
  }
  return trace;
}

// In both replays, a visit's hits are counted before any of its misses evicts.
double HitRate(const Trace& trace, int slots) {
  EvictionPolicy policy(trace.layers, trace.experts);
  SlotTable table(slots, trace.layers, trace.experts, policy);
  int hits = 0;
  for (const auto& [layer, demands] : trace.visits) {
    policy.Observe(layer, demands);
    std::vector<ExpertId> misses;
    for (const ExpertDemand& demand : demands) {
      const ExpertId id = {layer, demand.expert};
      table.Contains(id) ? void(++hits) : misses.push_back(id);
    }
    for (const ExpertId id : misses) {
      table.BeginLoad(id);
      table.FinishLoad(id, true);
    }
  }
  return hits / trace.uses;
}

double LruHitRate(const Trace& trace, int slots, bool per_layer) {
  const int pools = per_layer ? trace.layers : 1;
  std::vector<std::list<int>> orders(pools);  // Oldest first.
  std::vector<std::optional<std::list<int>::iterator>> places(trace.layers *
                                                              trace.experts);
  int hits = 0;
  for (const auto& [layer, demands] : trace.visits) {
    std::list<int>& order = orders[layer % pools];
    for (const ExpertDemand& demand : demands) {
      const int key = layer * trace.experts + demand.expert;
      if (places[key]) {
        ++hits;
        order.erase(*places[key]);
      }
      places[key] = order.insert(order.end(), key);
    }
    for (; std::ssize(order) > slots / pools; order.pop_front()) {
      places[order.front()].reset();
    }
  }
  return hits / trace.uses;
}

TEST(EvictionPolicyTest, HitsInACacheSmallerThanOneTokensExperts) {
  Trace trace;
  for (int i = 0; i < 100 * 16; ++i) trace.Add({i % 16, {{0, 1}, {1, 1}}});
  EXPECT_EQ(LruHitRate(trace, 16, false), 0);
  // No policy can keep more than 16 of the 32.
  EXPECT_GT(HitRate(trace, 16), 0.45);
}

TEST(EvictionPolicyTest, IsAtLeastAsGoodAsTheBestLruOnRealTraces) {
  SKIP_WITHOUT_SHARED_DATA();
  for (const std::string name :
       {"gptoss_code", "gptoss_dialogue", "gptoss_prose", "granite_code",
        "granite_prose", "olmoe_prose"}) {
    const Trace trace = ReadTrace(SharedData("traces/" + name + ".jsonl"));
    ASSERT_EQ(std::ssize(trace.visits), 512 * trace.layers) << name;
    for (const int fraction : {8, 4, 2}) {
      const int slots = trace.layers * trace.experts / fraction;
      const double ours = HitRate(trace, slots);
      const double lru = std::max(LruHitRate(trace, slots, false),
                                  LruHitRate(trace, slots, true));
      EXPECT_GE(ours, lru) << name << " with " << slots << " slots";
    }
  }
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
