#include "coordinator/scheduling/scheduler.h"

#include <vector>

#include "coordinator/scheduling/test_steps.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace amoeba {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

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

TEST(Scheduler, ADroppedStepRunsAgainFromTheSameRecurrentState) {
  Scheduler scheduler({.max_batch_size = 8}, Layout(/*state_pages=*/3));
  scheduler.AddHome(1, 100);
  scheduler.Add(Request(1, 10));
  scheduler.Add(Request(2, 20));
  Step(scheduler, 64);
  EXPECT_EQ(scheduler.load(1).pages_used, 8);
  const SequenceChunk dropped = scheduler.Plan(1)[0].chunks[0];
  scheduler.Drop("");
  const StepPlan again = Step(scheduler, 64)[0];
  EXPECT_THAT(Rows(again), ElementsAre(1, 1));
  EXPECT_EQ(again.chunks[0].state, dropped.state);
  EXPECT_NE(dropped.next_states.at(0).pages, dropped.state);
}

TEST(Scheduler, GivesUpNoSequenceThatOnlyRecomputesBesideAFailingOne) {
  Scheduler scheduler({.max_batch_size = 8}, Layout(/*state_pages=*/3));
  scheduler.AddHome(1, 100);
  scheduler.Add(Request(1, 10));
  scheduler.Add(Request(2, 20));
  Step(scheduler, 64);
  scheduler.TakeUpdates();
  scheduler.RemoveHome(1);
  scheduler.AddHome(2, 100);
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

TEST(Scheduler, ForbidsStopTokensUntilThereAreEnoughNewOnes) {
  Scheduler scheduler({.max_batch_size = 8}, Layout());
  scheduler.AddHome(1, 100);
  scheduler.Add({.id = 1,
                 .prompt = {1},
                 .max_new_tokens = 9,
                 .stop_tokens = {5},
                 .min_new_tokens = 2});
  for (const size_t biases : {1, 1, 0})
    EXPECT_THAT(Step(scheduler, 8)[0].chunks[0].sampling.logit_bias,
                SizeIs(biases));
}

TEST(Scheduler, ASlidingWindowHoldsOnlyItsLatestPages) {
  PageLayout layout;
  layout.groups = {{}, {.window = 128}};
  Scheduler scheduler({.max_batch_size = 8, .prefix_cache = true}, layout);
  scheduler.AddHome(1, layout.SequencePages(32768, 0));
  scheduler.Add(Request(1, 32760, 8));
  for (int step = 0; step < 64; ++step)
    ASSERT_GE(Step(scheduler, 512)[0].rank_rows[0], 504);
  EXPECT_EQ(scheduler.load(1).pages_used, 1024 + 5);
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
  scheduler.AddHome(1, /*kv_pages=*/11, /*spill_slots=*/8);
  for (const SequenceId id : {1, 2}) scheduler.Add(Request(id, 30, 190));
  int rows = 0;
  while (scheduler.running() + scheduler.waiting() > 0) {
    rows += Step(scheduler, 64)[0].rank_rows[0];
  }
  EXPECT_EQ(scheduler.counts().preemptions, 1);
  EXPECT_EQ(scheduler.counts().restored_pages, 3);
  EXPECT_EQ(rows, 2 * 219);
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
