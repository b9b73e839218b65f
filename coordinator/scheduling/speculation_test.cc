#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "coordinator/scheduling/draft_budget.h"
#include "coordinator/scheduling/drafter.h"
#include "coordinator/scheduling/scheduler.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace amoeba {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Tokens = std::vector<int32_t>;

Tokens Guessed(Drafter& drafter, const Tokens& tokens, int most) {
  Tokens guessed;
  for (const auto& guess : drafter.Draft(tokens, most)) {
    guessed.push_back(guess.token);
  }
  return guessed;
}

Tokens Guessed(const Tokens& tokens, int most) {
  Drafter drafter;
  return Guessed(drafter, tokens, most);
}

TEST(Drafter, GuessesWhatFollowedTheLongestMatch) {
  EXPECT_THAT(Guessed({1}, 2), IsEmpty());
  EXPECT_THAT(Guessed({1, 2, 3, 9, 2}, 2), IsEmpty());
  EXPECT_THAT(Guessed({1, 2, 3, 9, 1, 2}, 1), ElementsAre(3));
  EXPECT_THAT(Guessed({1, 2, 3, 4, 5, 6, 7, 4, 5, 8, 1, 2, 3, 4, 5}, 2),
              ElementsAre(6, 7));
}

TEST(Drafter, ContinuesACycle) {
  Tokens tokens;
  for (int i = 0; i < 40; ++i) tokens.push_back(i % 2);
  EXPECT_THAT(Guessed(tokens, 5), ElementsAre(0, 1, 0, 1, 0));
}

TEST(Drafter, FollowsACopyPastEditsWhileItsIndexGrows) {
  Tokens tokens(500);
  std::iota(tokens.begin(), tokens.end(), 0);
  Drafter drafter;
  int right = 0;
  for (int i = 0; i < 500; ++i) {
    const int32_t next = i % 50 == 49 ? 1000 + i : i;
    right += Guessed(drafter, tokens, 1) == Tokens{next} ? 1 : 0;
    tokens.push_back(next);
  }
  // An edit costs itself and two tokens to find the place again.
  EXPECT_GE(right, 500 - 10 * 4);
}

TEST(Drafter, LearnsThatMatchesInNoiseMeanNothing) {
  std::mt19937 random(1);
  Tokens tokens = {0};
  Drafter drafter;
  for (int i = 0; i < 2000; ++i) {
    const std::vector<Drafter::Guess> guesses = drafter.Draft(tokens, 15);
    ASSERT_TRUE(i < 1000 || guesses.empty() || guesses[0].chance < 0.35);
    tokens.push_back(static_cast<int32_t>(random() % 16));
  }
}

// Tokens in the time of a plain step, over the number of streams. Each guess is
// right with `hit_rate`, and a drafted row takes `cost` times a decode row.
double Speedup(DraftBudget& budget, int streams, double hit_rate, double cost) {
  std::vector<double> chances;
  for (double chance = hit_rate; std::ssize(chances) < 15 * streams;
       chance *= hit_rate) {
    chances.insert(chances.end(), streams, chance);
  }
  std::mt19937 random(1);
  double tokens = 0;
  double time = 0;
  for (int step = 0; step < 3000; ++step) {
    const int rows = budget.Choose(streams, chances);
    tokens += streams + std::reduce(chances.begin(), chances.begin() + rows);
    time += streams + rows * cost;
    const double noise = std::uniform_real_distribution(0.8, 1.2)(random);
    budget.Observe(streams, rows,
                   static_cast<int64_t>(1e4 * noise * (streams + rows * cost)));
  }
  return tokens / time;
}

TEST(DraftBudget, NeverLosesMuchAndGainsWhereItCan) {
  for (const int streams : {1, 4, 32}) {
    for (const double hit_rate : {0.2, 0.5, 0.8, 0.97}) {
      for (const double cost : {0.1, 0.5, 1.0, 1.5}) {
        DraftBudget budget;
        const bool pays = hit_rate >= 0.8 && cost == 0.1;
        EXPECT_GT(Speedup(budget, streams, hit_rate, cost), pays ? 2 : 0.98)
            << streams << " streams, " << hit_rate << " right, cost " << cost;
      }
    }
  }
}

TEST(DraftBudget, TriesAgainAfterDraftsWereTooDear) {
  DraftBudget budget;
  Speedup(budget, 1, 0.9, 1.5);
  EXPECT_GT(Speedup(budget, 1, 0.9, 0.1), 1.5);
}

// A model that counts to 10 again and again, until it says 99 at `slip`.
class Counting : public testing::Test {
 protected:
  // Returns the steps that it took.
  int Run(SequenceRequest request, int slip = -1) {
    request.id = ++last_id_;
    scheduler_.Add(std::move(request));
    int steps = 0;
    for (; scheduler_.running() + scheduler_.waiting() > 0; ++steps) {
      const SequenceChunk chunk = scheduler_.Plan(256)[0].chunks[0];
      std::vector<StepResult> results = {{.run_micros = 1000}};
      for (const LogitRow& row : chunk.logit_rows) {
        const int next = chunk.first_position + row.row + 1;
        results[0].samples.push_back({.token = next == slip ? 99 : next % 10});
      }
      scheduler_.Commit(results);
    }
    output_.clear();
    for (const SequenceUpdate& update : scheduler_.TakeUpdates()) {
      output_.push_back(update.token->token);
    }
    return steps;
  }

  static Tokens Count(int first, int end) {
    Tokens tokens;
    for (int i = first; i < end; ++i) tokens.push_back(i % 10);
    return tokens;
  }

  void SetUp() override { scheduler_.AddHome(1, 100); }

  Scheduler scheduler_{{8, /*prefix_cache=*/true, /*speculation=*/true},
                       PageLayout(ModelSpec())};
  SequenceId last_id_ = 0;
  Tokens output_;
};

TEST_F(Counting, ADraftEndsAtTheTokenLimit) {
  EXPECT_LT(Run({.prompt = Count(0, 50), .max_new_tokens = 100}), 20);
  EXPECT_EQ(output_, Count(50, 150));
  EXPECT_EQ(scheduler_.counts().accepted_tokens,
            scheduler_.counts().drafted_tokens);
}

TEST_F(Counting, NothingFollowsAStopTokenWithinADraft) {
  Run({.prompt = Count(0, 50), .max_new_tokens = 100, .stop_tokens = {5}});
  EXPECT_EQ(output_, Count(50, 56));
  EXPECT_GT(scheduler_.counts().accepted_tokens, 0);
}

TEST_F(Counting, APageThatARejectedDraftFilledIsNotShared) {
  Run({.prompt = Count(0, 57), .max_new_tokens = 100, .stop_tokens = {99}},
      /*slip=*/62);
  ASSERT_GT(scheduler_.counts().drafted_tokens, 4);
  Run({.prompt = Count(0, 70), .max_new_tokens = 1});
  EXPECT_EQ(scheduler_.counts().reused_tokens, kPageTokens);
}

// Tokens in the time of a plain step, for a text that never repeats. A drafted
// token is right with `hit_rate`, and takes `cost` of that time to draft.
double SpeedupWithADrafter(double hit_rate, double cost) {
  constexpr int kTokens = 2000;
  constexpr double kStepMicros = 10000;
  Scheduler scheduler({8, false, /*speculation=*/true},
                      PageLayout(ModelSpec()));
  scheduler.AddHome(1, 100);
  scheduler.set_has_drafter(true);
  scheduler.Add({.id = 1, .prompt = {0, 1, 2}, .max_new_tokens = kTokens});
  std::mt19937 random(1);
  std::bernoulli_distribution is_right(hit_rate);
  double micros = 0;
  while (scheduler.running() + scheduler.waiting() > 0) {
    const SequenceChunk chunk = scheduler.Plan(256)[0].chunks[0];
    StepResult result;
    int32_t next = 0;
    for (const LogitRow& row : chunk.logit_rows) {
      const int32_t position = chunk.first_position + row.row;
      result.samples.push_back({position + 1});
      if (chunk.tokens[row.row] == position && (next == 0 || next == position))
        next = position + 1;
    }
    const int32_t length = chunk.draft_order.value().most_tokens;
    auto& draft = result.drafts.emplace_back(1).tokens;
    for (int i = 0; i < length; ++i)
      draft.push_back({is_right(random) ? next + 1 + i : 0, 0.7f});
    result.draft_token_micros =
        length > 0 ? std::lround(cost * kStepMicros) : 0;
    result.draft_micros = length * result.draft_token_micros;
    result.run_micros =
        result.draft_micros +
        std::lround(kStepMicros *
                    (0.9 + 0.1 * static_cast<double>(chunk.tokens.size())));
    micros += static_cast<double>(result.run_micros);
    scheduler.Commit({&result, 1});
  }
  for (int32_t expected = 3;
       const SequenceUpdate& update : scheduler.TakeUpdates())
    EXPECT_EQ(update.token->token, expected++);
  return kTokens * kStepMicros / micros;
}

TEST(Speculator, UsesADrafterAsFarAsItPays) {
  EXPECT_GT(SpeedupWithADrafter(0.8, 0.1), 1.6);
  EXPECT_GT(SpeedupWithADrafter(0.05, 0.1), 0.95);
  EXPECT_GT(SpeedupWithADrafter(0.8, 2), 0.9);
}

}  // namespace
}  // namespace amoeba
