#include "coordinator/scheduling/scheduler.h"

#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace amoeba {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

SequenceRequest Request(SequenceId id, int prompt, int max_new_tokens = 100) {
  return {.id = id,
          .prompt = std::vector<int32_t>(prompt, static_cast<int32_t>(id)),
          .max_new_tokens = max_new_tokens};
}

SequenceRequest SourceRequest(SequenceId id, int source, int prompt = 1) {
  SequenceRequest request = Request(id, prompt);
  request.source.resize(source);
  return request;
}

PageLayout Layout(int state_pages = 0) {
  PageLayout layout{ModelSpec()};
  layout.state_pages = state_pages;
  return layout;
}

// Plans and commits a step in which every sample is token 0.
std::vector<StepPlan> Step(Scheduler& scheduler, int max_rows) {
  std::vector<StepPlan> plans = scheduler.Plan(max_rows);
  std::vector<StepResult> results(plans.size());
  for (size_t rank = 0; rank < plans.size(); ++rank) {
    for (const SequenceChunk& chunk : plans[rank].chunks) {
      results[rank].samples.resize(results[rank].samples.size() +
                                   chunk.logit_rows.size());
    }
  }
  if (!plans.empty()) scheduler.Commit(results);
  return plans;
}

std::vector<size_t> Rows(const StepPlan& plan) {
  std::vector<size_t> rows;
  rows.reserve(plan.chunks.size());
  for (const SequenceChunk& chunk : plan.chunks)
    rows.push_back(chunk.tokens.size());
  return rows;
}

TEST(Scheduler, RunsOnlyWhatFollowsACachedPrefixAndAlwaysTheLastRow) {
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

TEST(Scheduler, PromptsThatArriveTogetherShareTheirPrefill) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true}, Layout());
  scheduler.AddHome(1, 100);
  for (SequenceId id = 1; id <= 3; ++id) {
    scheduler.Add(
        {.id = id, .prompt = std::vector<int32_t>(70, 7), .max_new_tokens = 9});
  }
  EXPECT_THAT(Rows(Step(scheduler, 80)[0]), ElementsAre(70, 10));
  EXPECT_THAT(Rows(Step(scheduler, 80)[0]), ElementsAre(1, 6, 6));
  EXPECT_EQ(scheduler.load(1).pages_used, 2 + 3);
}

TEST(Scheduler, ALaterTurnGoesToTheHomeThatHasTheEarlierOnes) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true}, Layout());
  for (const WorkerId home : {1, 2}) scheduler.AddHome(home, 100);
  for (const SequenceId id : {1, 2}) scheduler.Add(Request(id, 64, 1));
  Step(scheduler, 200);
  scheduler.Add(
      {.id = 3, .prompt = std::vector<int32_t>(70, 2), .max_new_tokens = 1});
  EXPECT_THAT(Step(scheduler, 200)[0].rank_rows, ElementsAre(0, 6));
}

TEST(Scheduler, PutsDecodeRowsBeforeChunksOfPrefill) {
  Scheduler scheduler({.max_batch_size = 8}, Layout());
  scheduler.AddHome(1, 100);
  scheduler.Add(Request(1, 4));
  scheduler.Add(Request(2, 40));
  EXPECT_THAT(Rows(Step(scheduler, 16)[0]), ElementsAre(4, 12));
  const StepPlan second = Step(scheduler, 16)[0];
  EXPECT_THAT(Rows(second), ElementsAre(1, 15));
  EXPECT_THAT(second.chunks[1].logit_rows, IsEmpty());
  EXPECT_THAT(Rows(Step(scheduler, 16)[0]), ElementsAre(1, 13));
  EXPECT_THAT(Rows(Step(scheduler, 16)[0]), ElementsAre(1, 1));
}

TEST(Scheduler, ScoresNoMoreRowsInAStepThanOneMessageHolds) {
  for (const bool score : {false, true}) {
    Scheduler scheduler({.max_batch_size = 8}, Layout());
    scheduler.AddHome(1, 1000);
    SequenceRequest request = Request(1, 20000);
    request.score_prompt = score;
    scheduler.Add(request);
    EXPECT_EQ(Step(scheduler, 32768)[0].rank_rows[0], score ? 8192 : 20000);
  }
}

TEST(Scheduler, RunsNoMoreThanTheBatchSize) {
  Scheduler scheduler({.max_batch_size = 3}, Layout());
  scheduler.AddHome(1, 100);
  for (int id = 1; id <= 1000; ++id) scheduler.Add(Request(id, 2));
  EXPECT_THAT(Step(scheduler, 64)[0].chunks, SizeIs(3));
  EXPECT_EQ(scheduler.waiting(), 997);
}

TEST(Scheduler, SpreadsSequencesAndPrefillRowsOverHomes) {
  Scheduler scheduler({.max_batch_size = 8}, Layout());
  for (const WorkerId home : {1, 2, 3}) scheduler.AddHome(home, 100);
  scheduler.Add(Request(1, 200));
  scheduler.Add(Request(2, 200));
  scheduler.Add(Request(3, 4));
  EXPECT_THAT(Step(scheduler, 64)[0].rank_rows, ElementsAre(30, 30, 4));
}

TEST(Scheduler, ChoosesAHomeThatHasThePages) {
  Scheduler scheduler({.max_batch_size = 8}, Layout());
  scheduler.AddHome(1, 4);
  scheduler.AddHome(2, 100);
  for (int id = 1; id <= 4; ++id) scheduler.Add(Request(id, 100));
  Step(scheduler, 64);
  EXPECT_EQ(scheduler.load(1).sequences, 1);
  EXPECT_EQ(scheduler.load(2).sequences, 3);
}

TEST(Scheduler, PreemptsTheYoungestAndDoesNotScoreItsPromptAgain) {
  Scheduler scheduler({.max_batch_size = 8}, Layout());
  scheduler.AddHome(1, 3);
  scheduler.Add(Request(1, 30, 20));
  SequenceRequest scored = Request(2, 30, 20);
  scored.score_prompt = true;
  scheduler.Add(scored);
  while (!Step(scheduler, 64).empty()) {
  }
  EXPECT_EQ(scheduler.counts().preemptions, 1);
  size_t scores = 0;
  std::vector<SequenceId> finished;
  for (const SequenceUpdate& update : scheduler.TakeUpdates()) {
    scores += update.prompt_scores.size();
    if (update.finish) finished.push_back(update.id);
  }
  EXPECT_EQ(scores, 29);
  EXPECT_THAT(finished, ElementsAre(1, 2));
  EXPECT_EQ(scheduler.load(1).pages_used, 0);
}

TEST(Scheduler, RecomputesOnlyTheSequencesOfALostHome) {
  Scheduler scheduler({.max_batch_size = 8}, Layout());
  scheduler.AddHome(1, 100);
  scheduler.AddHome(2, 100);
  scheduler.Add(Request(1, 10));
  scheduler.Add(Request(2, 20));
  Step(scheduler, 64);
  scheduler.RemoveHome(2);
  const StepPlan plan = Step(scheduler, 64)[0];
  EXPECT_THAT(Rows(plan), ElementsAre(1, 21));
  EXPECT_EQ(plan.chunks[0].first_position, 10);
}

TEST(Scheduler, RestartsOnlyTheRecurrentSequencesOfADroppedStep) {
  Scheduler scheduler({.max_batch_size = 8}, Layout(/*state_pages=*/3));
  scheduler.AddHome(1, 100);
  scheduler.Add(Request(1, 10));
  scheduler.Add(Request(2, 20));
  Step(scheduler, 64);
  EXPECT_EQ(scheduler.load(1).pages_used, 8);
  scheduler.Plan(1);
  scheduler.Drop("");
  EXPECT_THAT(Rows(Step(scheduler, 64)[0]), ElementsAre(1, 11));
}

TEST(Scheduler, GivesUpNoSequenceThatOnlyRecomputesBesideAFailingOne) {
  Scheduler scheduler({.max_batch_size = 8}, Layout(/*state_pages=*/3));
  scheduler.AddHome(1, 100);
  scheduler.Add(Request(1, 10));
  scheduler.Add(Request(2, 20));
  Step(scheduler, 64);
  scheduler.TakeUpdates();
  std::vector<SequenceUpdate> updates;
  while (updates.empty()) {
    // Every step that has the first sequence fails.
    ASSERT_NE(Rows(scheduler.Plan(64)[0])[0], 20);
    scheduler.Drop("");
    updates = scheduler.TakeUpdates();
  }
  ASSERT_THAT(updates, SizeIs(1));
  EXPECT_EQ(updates[0].id, 1);
  EXPECT_TRUE(absl::IsAborted(updates[0].status));
  EXPECT_THAT(Rows(Step(scheduler, 64)[0]), ElementsAre(20));
}

TEST(Scheduler, EncodesSourceTextsWholeAndInOrder) {
  Scheduler scheduler({.max_batch_size = 8}, Layout());
  scheduler.AddHome(1, 100);
  scheduler.AddHome(2, 100);
  scheduler.Add(SourceRequest(1, 40));
  scheduler.Add(SourceRequest(2, 60, /*prompt=*/2));
  scheduler.Add(SourceRequest(3, 4));
  EXPECT_THAT(Step(scheduler, 64)[0].rank_source_rows, ElementsAre(40, 0));
  const StepPlan second = Step(scheduler, 64)[0];
  EXPECT_THAT(second.rank_source_rows, ElementsAre(4, 60));
  EXPECT_THAT(second.rank_rows, ElementsAre(2, 2));
  EXPECT_THAT(Step(scheduler, 64)[0].rank_source_rows, IsEmpty());
  EXPECT_EQ(scheduler.load(2).pages_used, 3);
}

TEST(Scheduler, SkipsASequenceThatWasCancelledInFlight) {
  Scheduler scheduler({.max_batch_size = 8}, Layout());
  scheduler.AddHome(1, 100);
  scheduler.Add(Request(1, 5));
  scheduler.Add(Request(2, 5));
  scheduler.Plan(64);
  scheduler.Cancel(1);
  std::vector<StepResult> results = {{.samples = {{.token = 7}, {.token = 8}}}};
  scheduler.Commit(results);
  const std::vector<SequenceUpdate> updates = scheduler.TakeUpdates();
  ASSERT_THAT(updates, SizeIs(1));
  EXPECT_EQ(updates[0].id, 2);
  EXPECT_EQ(updates[0].token, SampledToken{.token = 8});
  EXPECT_EQ(scheduler.load(1).pages_used, 1);
}

// Runs a prompt of one repeated token, and returns its first plan.
StepPlan RunPrompt(Scheduler& scheduler, SequenceId id, int32_t token) {
  scheduler.Add({.id = id,
                 .prompt = std::vector<int32_t>(100, token),
                 .max_new_tokens = 1});
  return Step(scheduler, 200)[0];
}

TEST(KvOffload, AnEvictedPrefixComesBackAndIsWrittenOnce) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true}, Layout());
  scheduler.AddHome(1, /*kv_pages=*/4, /*spill_slots=*/8);
  RunPrompt(scheduler, 1, 7);
  EXPECT_THAT(RunPrompt(scheduler, 2, 8).saves, SizeIs(3));
  const StepPlan again = RunPrompt(scheduler, 3, 7);
  EXPECT_THAT(again.restores, SizeIs(3));
  EXPECT_THAT(Rows(again), ElementsAre(4));
  EXPECT_THAT(RunPrompt(scheduler, 4, 8).saves, IsEmpty());
}

TEST(KvOffload, TooFewSlotsKeepTheStartOfAPrefix) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true}, Layout());
  scheduler.AddHome(1, /*kv_pages=*/4, /*spill_slots=*/2);
  RunPrompt(scheduler, 1, 7);
  EXPECT_THAT(RunPrompt(scheduler, 2, 8).saves, SizeIs(2));
  EXPECT_THAT(Rows(RunPrompt(scheduler, 3, 7)), ElementsAre(100 - 64));
}

TEST(KvOffload, TheRestoresOfADroppedStepAreComputedInstead) {
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true}, Layout());
  scheduler.AddHome(1, /*kv_pages=*/4, /*spill_slots=*/8);
  RunPrompt(scheduler, 1, 7);
  RunPrompt(scheduler, 2, 8);
  scheduler.Add(
      {.id = 3, .prompt = std::vector<int32_t>(100, 7), .max_new_tokens = 1});
  EXPECT_THAT(scheduler.Plan(200)[0].restores, SizeIs(3));
  scheduler.Drop("");
  EXPECT_THAT(Rows(Step(scheduler, 200)[0]), ElementsAre(100));
  EXPECT_THAT(Rows(RunPrompt(scheduler, 4, 8)), ElementsAre(100));
}

TEST(KvOffload, APreemptedRecurrentSequenceRunsNoRowTwice) {
  Scheduler scheduler({.max_batch_size = 8}, Layout(/*state_pages=*/2));
  scheduler.AddHome(1, /*kv_pages=*/7, /*spill_slots=*/8);
  for (const SequenceId id : {1, 2}) scheduler.Add(Request(id, 30, 100));
  int rows = 0;
  while (scheduler.running() + scheduler.waiting() > 0) {
    rows += Step(scheduler, 64)[0].rank_rows[0];
  }
  EXPECT_EQ(scheduler.counts().preemptions, 1);
  EXPECT_EQ(scheduler.counts().restored_pages, 3);
  EXPECT_EQ(rows, 2 * 129);
}

TEST(SpillGate, PausesWhileMovingIsDearerThanComputing) {
  SpillGate gate;
  gate.ObservePrefill(64, 64'000);  // 32 ms for a page.
  gate.ObserveMoves(10, 10, {.save_micros = 50'000, .restore_micros = 50'000});
  EXPECT_TRUE(gate.saving());
  gate.ObserveMoves(10, 0, {.save_micros = 900'000});
  EXPECT_FALSE(gate.saving());
  EXPECT_TRUE(gate.restoring());
  gate.ObserveMoves(0, 10, {.restore_micros = 900'000});
  EXPECT_FALSE(gate.restoring());
  for (int i = 0; i < SpillGate::kPauseSteps; ++i) gate.ObserveMoves(0, 0, {});
  EXPECT_TRUE(gate.saving() && gate.restoring());
}

TEST(SpillGate, StopsSavingAfterAFailure) {
  SpillGate gate;
  gate.ObserveMoves(1, 0, {.moves_failed = true});
  EXPECT_FALSE(gate.saving());
}

}  // namespace
}  // namespace amoeba
