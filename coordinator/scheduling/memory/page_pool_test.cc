#include "coordinator/scheduling/memory/page_pool.h"

#include <map>
#include <random>
#include <set>

#include "base/tensor.h"
#include "gtest/gtest.h"

namespace amoeba {
namespace {

using Ids = std::vector<int32_t>;

// A key for each letter, which stands for a page of tokens.
std::vector<PageKey> Keys(std::string_view letters) {
  Ids tokens;
  for (const char letter : letters)
    tokens.insert(tokens.end(), kPageTokens, letter);
  PrefixChain chain("");
  chain.Extend(tokens);
  std::vector<PageKey> keys;
  for (int i = 1; i <= chain.pages(); ++i) keys.emplace_back(chain[i], 0);
  return keys;
}

int Match(const PagePool& pool, std::string_view letters) {
  const std::vector<PageKey> keys = Keys(letters);
  return static_cast<int>(
      std::ranges::find_if(keys,
                           [&](const PageKey& key) { return !pool.Has(key); }) -
      keys.begin());
}

// Runs a sequence to its end, and returns the pages that it had.
Ids RunAndReturn(PagePool& pool, std::string_view letters) {
  const std::vector<PageKey> keys = Keys(letters);
  Ids table = pool.Acquire(std::span(keys).first(Match(pool, letters)));
  while (table.size() < keys.size())
    table.push_back(pool.Publish(keys[table.size()], pool.Take()));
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
  EXPECT_EQ(Match(pool, "bc"), 0);
  EXPECT_EQ(pool.used(), 0);
}

TEST(PagePool, EvictsTheEndOfTheLongestIdlePrefix) {
  PagePool pool(5);
  RunAndReturn(pool, "abc");
  RunAndReturn(pool, "de");
  RunAndReturn(pool, "f");
  EXPECT_EQ(Match(pool, "abc"), 2);
  EXPECT_EQ(Match(pool, "de"), 2);
}

TEST(PagePool, OldPrefixesStopGrowingAtTheirLimit) {
  PagePool pool(1000, /*spill_slots=*/0, /*prefix_pages=*/4);
  for (char letter = 'a'; letter < 'z'; ++letter) {
    EXPECT_LT(std::ranges::max(RunAndReturn(pool, std::string(2, letter))),
              4 + 2);
  }
  EXPECT_EQ(Match(pool, "yy"), 2);
  EXPECT_EQ(RunAndReturn(pool, std::string(900, 'z')).size(), 900);
}

TEST(PagePool, AnExpendablePageGoesFirstAndIsNotSaved) {
  PagePool pool(2, /*spill_slots=*/4);
  RunAndReturn(pool, "a");
  pool.ReturnExpendable(pool.Publish(Keys("b")[0], pool.Take()));
  EXPECT_EQ(Match(pool, "b"), 1);
  pool.Take();
  EXPECT_EQ(Match(pool, "a"), 1);
  EXPECT_EQ(Match(pool, "b"), 0);
}

TEST(PagePool, RandomSequencesAlwaysReadTheirOwnPrefixes) {
  struct Holder {
    std::string letters;
    Ids table;
  };
  std::mt19937 random(1);
  PagePool pool(12);
  std::map<int32_t, std::string> contents;  // The prefix that each page ends.
  std::array<Holder, 4> holders;
  int reused = 0;
  for (int turn = 0; turn < 5000; ++turn) {
    auto& [letters, table] = holders[random() % holders.size()];
    if (pool.free() == 0 || random() % 4 == 0) {
      pool.Return(table);
      letters.clear();
      table.clear();
      continue;
    }
    letters += "ab"[random() % 2];
    const PageKey key = Keys(letters).back();
    if (random() % 2 == 0 && pool.Has(key)) {
      table.push_back(pool.Acquire({&key, 1})[0]);
      ++reused;
    } else {
      contents[table.emplace_back(pool.Take())] = letters;
      if (random() % 2 == 0) table.back() = pool.Publish(key, table.back());
    }
    if (random() % 16 == 0) pool.Withdraw(key);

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
