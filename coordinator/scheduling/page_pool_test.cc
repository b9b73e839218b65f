#include "coordinator/scheduling/page_pool.h"

#include <map>
#include <random>
#include <set>

#include "gtest/gtest.h"

namespace amoeba {
namespace {

using Ids = std::vector<int32_t>;

// Each letter stands for a page of tokens.
Ids Tokens(std::string_view letters) {
  Ids tokens;
  for (const char letter : letters)
    tokens.insert(tokens.end(), kPageTokens, letter);
  return tokens;
}

// Runs a sequence to its end, and returns the pages that it had.
Ids RunAndReturn(PagePool& pool, std::string_view letters) {
  Ids table;
  const int indexed = pool.Reuse(Tokens(letters), 0, table);
  while (table.size() < letters.size()) table.push_back(pool.Take());
  pool.Index(Tokens(letters), indexed, table);
  pool.Return(table);
  return table;
}

TEST(PagePool, HandsOutTheLowestFreePage) {
  PagePool pool(100);
  for (int i = 0; i < 5; ++i) EXPECT_EQ(pool.Take(), i);
  pool.Return(std::vector{3, 1});
  EXPECT_EQ(pool.used(), 3);
  EXPECT_EQ(pool.Take(), 1);
  EXPECT_EQ(pool.Take(), 3);
  EXPECT_EQ(pool.Take(), 5);
  EXPECT_EQ(pool.free(), 94);
}

TEST(PagePool, SharesAPageOnlyAfterTheSamePrefix) {
  PagePool pool(100);
  EXPECT_EQ(RunAndReturn(pool, "abc"), (Ids{0, 1, 2}));
  EXPECT_EQ(RunAndReturn(pool, "axc"), (Ids{0, 3, 4}));
  EXPECT_EQ(pool.Match(Tokens("bc")), 0);
  EXPECT_EQ(pool.used(), 0);
}

TEST(PagePool, EvictsTheEndOfTheLongestIdlePrefix) {
  PagePool pool(5);
  RunAndReturn(pool, "abc");
  RunAndReturn(pool, "de");
  RunAndReturn(pool, "f");
  EXPECT_EQ(pool.Match(Tokens("abc")), 2);
  EXPECT_EQ(pool.Match(Tokens("de")), 2);
}

TEST(PagePool, RandomSequencesAlwaysReadTheirOwnPrefixes) {
  struct Holder {
    std::string letters;
    Ids table;
    int indexed = 0;
  };
  std::mt19937 random(1);
  PagePool pool(12);
  std::map<int32_t, std::string> contents;  // The prefix that each page ends.
  std::array<Holder, 4> holders;
  int reused = 0;
  for (int turn = 0; turn < 5000; ++turn) {
    auto& [letters, table, indexed] = holders[random() % holders.size()];
    if (pool.free() == 0 || random() % 4 == 0) {
      pool.Return(table);
      letters.clear();
      table.clear();
      indexed = 0;
      continue;
    }
    letters += "ab"[random() % 2];
    if (random() % 2 == 0)
      indexed = pool.Reuse(Tokens(letters), indexed, table);
    if (table.size() < letters.size()) {
      contents[table.emplace_back(pool.Take())] = letters;
    } else {
      ++reused;
    }
    if (random() % 2 == 0)
      indexed = pool.Index(Tokens(letters), indexed, table);

    std::set<int32_t> held;
    for (const Holder& holder : holders) {
      held.insert(holder.table.begin(), holder.table.end());
      for (size_t i = 0; i < holder.table.size(); ++i) {
        ASSERT_EQ(contents[holder.table[i]], holder.letters.substr(0, i + 1));
      }
    }
    ASSERT_EQ(pool.used(), std::ssize(held));
  }
  EXPECT_GT(reused, 100);
}

}  // namespace
}  // namespace amoeba
