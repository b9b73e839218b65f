#include <vector>

#include "coordinator/scheduling/test_steps.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace amoeba {
namespace {

using ::testing::ElementsAre;

TEST(PrefixCache, RunsOnlyWhatFollowsACachedPrefixAndAlwaysTheLastRow) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true}, Layout());
  scheduler.AddHome(1, 100);
  const auto rows_for = [&](SequenceId id, int prompt, bool score = false) {
    scheduler.Add({.id = id,
                   .prompt = std::vector<int32_t>(prompt, 7),
                   .max_new_tokens = 1,
                   .score_prompt = score});
    return Step(scheduler, 200)[0].rank_rows[0];
  };
  EXPECT_EQ(rows_for(1, 100), 100);
  EXPECT_EQ(rows_for(2, 130), 130 - 96);
  EXPECT_EQ(rows_for(3, 128), 128 - 96);
  EXPECT_EQ(rows_for(4, 128, /*score=*/true), 128);
  EXPECT_EQ(scheduler.counts().reused_tokens, 2 * 96);
  EXPECT_EQ(scheduler.load(1).pages_used, 0);
}

TEST(PrefixCache, PromptsThatArriveTogetherShareTheirPrefill) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true}, Layout());
  scheduler.AddHome(1, 100);
  for (SequenceId id = 1; id <= 3; ++id) {
    scheduler.Add(
        {.id = id, .prompt = std::vector<int32_t>(70, 7), .max_new_tokens = 9});
  }
  EXPECT_THAT(Rows(Step(scheduler, 80)[0]), ElementsAre(70));
  EXPECT_THAT(Rows(Step(scheduler, 80)[0]), ElementsAre(1, 6, 6));
  EXPECT_EQ(scheduler.load(1).pages_used, 2 + 3);
}

TEST(PrefixCache, ALaterTurnGoesToTheHomeThatHasTheEarlierOnes) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true}, Layout());
  for (const WorkerId home : {1, 2}) scheduler.AddHome(home, 100);
  for (const SequenceId id : {1, 2}) scheduler.Add(Request(id, 64, 1));
  Step(scheduler, 200);
  scheduler.Add(
      {.id = 3, .prompt = std::vector<int32_t>(70, 2), .max_new_tokens = 1});
  EXPECT_THAT(Step(scheduler, 200)[0].rank_rows, ElementsAre(0, 6));
}

// Runs a request to its end, and returns how many of its tokens were cached.
int Cached(Scheduler& scheduler, SequenceRequest request) {
  scheduler.Add(std::move(request));
  while (!Step(scheduler, 200).empty()) {
  }
  return scheduler.TakeUpdates().back().cached_tokens;
}

// `common` sevens, and then `own` times its id.
SequenceRequest Branching(SequenceId id, int common, int own,
                          int max_new_tokens = 1) {
  SequenceRequest request = Request(id, common + own, max_new_tokens);
  std::fill_n(request.prompt.begin(), common, 7);
  return request;
}

TEST(PrefixCache, AScopeSeesOnlyItsOwnPrefixes) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true}, Layout());
  scheduler.AddHome(1, 100);
  SequenceId id = 0;
  const auto cached = [&](std::optional<std::string> scope) {
    SequenceRequest request = Branching(++id, 70, 0);
    request.cache_scope = std::move(scope);
    return Cached(scheduler, std::move(request));
  };
  EXPECT_EQ(cached(std::nullopt), 0);
  EXPECT_EQ(cached(""), 0);
  EXPECT_EQ(cached("a"), 0);
  EXPECT_EQ(cached("b"), 0);
  EXPECT_EQ(cached("a"), 64);
  EXPECT_EQ(cached(std::nullopt), 0);
}

TEST(PrefixCache, NobodyWaitsForThePrefixOfAnotherScope) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true}, Layout());
  scheduler.AddHome(1, 100);
  for (const SequenceId id : {1, 2}) {
    SequenceRequest request = Branching(id, 70, 0);
    request.cache_scope = std::to_string(id);
    scheduler.Add(request);
  }
  EXPECT_THAT(Rows(Step(scheduler, 200)[0]), ElementsAre(70, 70));
}

TEST(PrefixCache, AFollowerGoesOnWhenItsLeaderLeaves) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true}, Layout());
  scheduler.AddHome(1, 100);
  for (const SequenceId id : {1, 2}) scheduler.Add(Branching(id, 100, 0));
  scheduler.Add(Request(3, 4));
  EXPECT_THAT(Rows(Step(scheduler, 40)[0]), ElementsAre(36, 4));
  scheduler.Cancel(1);
  EXPECT_THAT(Rows(Step(scheduler, 200)[0]), ElementsAre(1, 68));
}

TEST(PrefixCache, ARecurrentModelGoesOnFromItsAnswerOrFromTheEndOfItsPrompt) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true},
                      Layout(/*state_pages=*/3));
  scheduler.AddHome(1, 100);
  EXPECT_EQ(Cached(scheduler, Branching(1, 290, 0, 200)), 0);
  SequenceRequest with_answer = Branching(2, 290, 220);
  std::fill_n(with_answer.prompt.begin() + 290, 200, 0);
  EXPECT_EQ(Cached(scheduler, with_answer), 480);
  EXPECT_EQ(Cached(scheduler, Branching(3, 286, 50)), 256);
}

TEST(PrefixCache, ARecurrentModelKeepsASnapshotWherePromptsPart) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true},
                      Layout(/*state_pages=*/3));
  scheduler.AddHome(1, 100);
  EXPECT_EQ(Cached(scheduler, Branching(1, 100, 150)), 0);
  EXPECT_EQ(Cached(scheduler, Branching(2, 100, 150)), 0);
  EXPECT_EQ(Cached(scheduler, Branching(3, 100, 150)), 96);
}

TEST(PrefixCache, TheChoicesOfARecurrentModelShareTheirPrefill) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true},
                      Layout(/*state_pages=*/3));
  scheduler.AddHome(1, 100);
  for (const SequenceId id : {1, 2, 3}) scheduler.Add(Branching(id, 100, 0, 2));
  EXPECT_THAT(Rows(Step(scheduler, 400)[0]), ElementsAre(100));
  EXPECT_THAT(Rows(Step(scheduler, 400)[0]), ElementsAre(1, 4, 4));
}

TEST(PrefixCache, AWindowsOldPagesServeWhileThePoolHasRoom) {
  PageLayout layout;
  layout.groups = {{}, {.window = 40}};
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true}, layout);
  scheduler.AddHome(1, 100);
  Cached(scheduler, Branching(1, 100, 300));
  EXPECT_EQ(Cached(scheduler, Branching(2, 100, 300)), 96);
}

TEST(PrefixCache, ASequenceWhoseLogitsAreNotFiniteLeavesNothing) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true}, Layout());
  scheduler.AddHome(1, 100);
  scheduler.Add(Branching(1, 100, 0));
  Step(scheduler, 70);
  scheduler.Plan(70);
  std::vector<StepResult> results = {{.samples = {{SampledToken::kNotFinite}}}};
  scheduler.Commit(results);
  EXPECT_TRUE(absl::IsDataLoss(scheduler.TakeUpdates().at(0).status));
  EXPECT_EQ(Cached(scheduler, Branching(2, 100, 0)), 0);
}

}  // namespace
}  // namespace amoeba
