#include "worker/layers/dispatch.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <utility>

namespace amoeba {
namespace {

// Plays a layer on every rank, with labels in place of rows: an input is its
// row among all ranks' rows, and a part is that and its expert.
struct Rank {
  Dispatch dispatch;
  std::map<int, int> inputs;
  std::map<int, std::pair<int, int>> parts;
};

constexpr int kExperts = 7;
constexpr int kChosen = 3;

void TradeRowsAndRunExperts(std::vector<Rank>& ranks) {
  for (size_t to = 0; to < ranks.size(); ++to) {
    Rank& rank = ranks[to];
    for (size_t from = 0; from < ranks.size(); ++from) {
      const Dispatch::Peer& sender = ranks[from].dispatch.peers()[to];
      const auto [first, count] = rank.dispatch.peers()[from].rows_in;
      ASSERT_EQ(sender.rows_out.size(), count);
      ASSERT_EQ(std::set(sender.rows_out.begin(), sender.rows_out.end()).size(),
                count);
      ASSERT_LE(count, sender.parts_in.count);
      for (int i = 0; i < count; ++i) {
        ASSERT_TRUE(
            rank.inputs
                .emplace(first + i, ranks[from].inputs.at(sender.rows_out[i]))
                .second);
      }
    }
    for (int expert = 0; expert < kExperts; ++expert) {
      const auto& [inputs, parts] = rank.dispatch.work(expert);
      for (size_t i = 0; i < inputs.size(); ++i) {
        ASSERT_TRUE(
            rank.parts.try_emplace(parts[i], rank.inputs.at(inputs[i]), expert)
                .second);
      }
    }
  }
}

void TradeParts(std::vector<Rank>& ranks) {
  for (size_t to = 0; to < ranks.size(); ++to) {
    for (size_t from = 0; from < ranks.size(); ++from) {
      const Dispatch::Range out = ranks[from].dispatch.peers()[to].parts_out;
      const Dispatch::Range in = ranks[to].dispatch.peers()[from].parts_in;
      ASSERT_EQ(out.count, in.count);
      for (int i = 0; i < in.count; ++i) {
        ASSERT_TRUE(
            ranks[to]
                .parts
                .emplace(in.first + i, ranks[from].parts.at(out.first + i))
                .second);
      }
    }
  }
}

TEST(Dispatch, BringsEveryResultHomeWithinTheBuffers) {
  std::mt19937 random(3);
  std::vector<Rank> ranks;
  for (int round = 0; round < 300; ++round) {
    ranks.resize(1 + random() % 4);
    std::vector<int32_t> rank_rows(ranks.size());
    for (int32_t& rows : rank_rows) rows = static_cast<int32_t>(random() % 5);
    std::vector<int32_t> owners(kExperts);
    for (int32_t& owner : owners)
      owner = static_cast<int32_t>(random() % ranks.size());
    const int total = std::reduce(rank_rows.begin(), rank_rows.end());
    std::vector<int32_t> ids;
    for (int row = 0; row < total; ++row) {
      std::vector<int32_t> experts(kExperts);
      std::iota(experts.begin(), experts.end(), 0);
      std::ranges::shuffle(experts, random);
      if (random() % 5 == 0) std::ranges::fill(experts, kNoExpert);
      ids.insert(ids.end(), experts.begin(), experts.begin() + kChosen);
    }

    for (int i = 0, first = 0; i < std::ssize(ranks); first += rank_rows[i++]) {
      ranks[i].dispatch.Plan({ids.data(), total, kChosen}, rank_rows, owners,
                             i);
      ranks[i].inputs.clear();
      ranks[i].parts.clear();
      for (int row = 0; row < rank_rows[i]; ++row)
        ranks[i].inputs[row] = first + row;
    }
    ASSERT_NO_FATAL_FAILURE(TradeRowsAndRunExperts(ranks));
    ASSERT_NO_FATAL_FAILURE(TradeParts(ranks));

    for (int choice = 0; const Rank& rank : ranks) {
      for (const int32_t part : rank.dispatch.own_parts()) {
        if (ids[choice] != kNoExpert) {
          ASSERT_EQ(rank.parts.at(part),
                    std::pair(choice / kChosen, ids[choice]));
        }
        ++choice;
      }
      ASSERT_EQ(rank.inputs.lower_bound(total), rank.inputs.end());
      ASSERT_EQ(rank.parts.lower_bound(total * kChosen), rank.parts.end());
    }
  }
}

}  // namespace
}  // namespace amoeba
