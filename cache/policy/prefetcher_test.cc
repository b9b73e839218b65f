#include "cache/policy/prefetcher.h"

#include <gtest/gtest.h>

#include <array>
#include <vector>

namespace amoeba {
namespace {

constexpr int kLayers = 4;
constexpr int kExperts = 8;

// Nothing is ever resident, so every guess is at a miss.
struct Books {
  void Visit(int layer, int expert) {
    const std::array demands = {ExpertDemand{expert, 1}};
    policy.Observe(layer, demands);
    policy.Victim();
    prefetcher.Advance(layer, demands);
  }

  // With whether each is sure.
  std::vector<std::pair<int, bool>> GuessesAt(int layer) const {
    std::vector<std::pair<int, bool>> found;
    for (const auto& [id, sure] : prefetcher.guesses()) {
      if (id.layer == layer) found.emplace_back(id.expert, sure);
    }
    return found;
  }

  EvictionPolicy policy{kLayers, kExperts};
  SlotTable table{16, kLayers, kExperts, policy};
  Prefetcher prefetcher{kLayers, kExperts, policy, table};
};

TEST(PrefetcherTest, ReadsOnlyTheGradesOfVoteThatProveRight) {
  Books books;
  const std::array votes = {ExpertVotes{2, 8}, ExpertVotes{5, 1}};
  for (const int demanded : {2, 5}) {
    for (int step = 0; step < 300; ++step) {
      books.prefetcher.TakeVotes(1, votes);
      books.Visit(1, demanded);
    }
    books.prefetcher.TakeVotes(1, votes);
    EXPECT_EQ(books.GuessesAt(1), (std::vector{std::pair{demanded, true}}));
  }
}

TEST(PrefetcherTest, HistoryNamesTheNextTwoLayersEvenAcrossSteps) {
  Books books;
  const auto routed = [](int step, int layer) { return (step % 3 + layer); };
  for (int step = 0; step < 90; ++step) {
    for (int layer = 0; layer < kLayers; ++layer) {
      books.Visit(layer, routed(step, layer));
    }
  }
  for (const int layer : {0, 1}) {
    EXPECT_EQ(books.GuessesAt(layer),
              (std::vector{std::pair{routed(90, layer), true}}));
  }
}

}  // namespace
}  // namespace amoeba
