#include <algorithm>
#include <set>
#include <variant>
#include <vector>

#include "coordinator/testing/fake_cluster.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace amoeba {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

SequenceRequest Request(int32_t token, int prompt = 10) {
  return {.prompt = std::vector<int32_t>(prompt, token), .max_new_tokens = 40};
}

class Teams : public testing::Test {
 protected:
  void Begin(int tensor_size, int stages, int workers,
             const FakeWorker& worker = {}) {
    cluster_.emplace(Coordinator::Options{.workers = workers,
                                          .team = {tensor_size, stages}});
    cluster_->StartMany(workers, worker);
  }

  void SubmitAndRun(int count) {
    for (int i = 1; i <= count; ++i) cluster_->Submit(Request(i));
    cluster_->RunSteps(6);
  }

  void ExpectSolo(int count) {
    cluster_->Settle();
    for (SequenceId id = 1; id <= count; ++id)
      EXPECT_EQ(cluster_->outcome(id), cluster_->solo(id));
  }

  ServerStatus status() { return cluster_->coordinator().status(); }
  std::pair<int, int> sizes() {
    return {status().tensor_size, status().stages};
  }
  // The chunks of each plan that the worker has yet to take.
  std::vector<std::vector<SequenceChunk>> QueuedChunks(WorkerId worker) {
    std::vector<std::vector<SequenceChunk>> steps;
    for (const Command& command : cluster_->node(worker).commands) {
      if (const auto* plan = std::get_if<StepPlan>(&command))
        steps.push_back(plan->chunks);
    }
    return steps;
  }

  std::optional<FakeCluster> cluster_;
};

TEST_F(Teams, KeepATensorGroupOnOneMachine) {
  cluster_.emplace(Coordinator::Options{.workers = 4, .team = {2, 2}});
  for (const char* host : {"b", "a", "b", "a"}) {
    FakeWorker worker;
    worker.hello.host = host;
    cluster_->Start(worker);
  }
  cluster_->Settle();
  std::vector<int> stages;
  for (const WorkerStatus& worker : status().workers)
    stages.push_back(worker.part.stage);
  EXPECT_THAT(stages, ElementsAre(1, 0, 1, 0));
}

TEST_F(Teams, APipelineHasAStepForEachStageAndSharesTheStreams) {
  Begin(1, 3, 3);
  for (int i = 1; i <= 9; ++i) cluster_->Submit(Request(i, 1));
  cluster_->RunSteps(12);
  cluster_->node(3).health = FakeCluster::Health::kSlow;
  cluster_->Settle();
  const int64_t before = status().counts.generated_tokens;
  cluster_->node(3).health = FakeCluster::Health::kWell;
  cluster_->RunSteps(3);
  EXPECT_EQ(status().counts.generated_tokens - before, 9);
  ExpectSolo(9);
}

TEST_F(Teams, APromptHasAChunkInEachStage) {
  Begin(1, 3, 3);
  cluster_->Submit(Request(1, 200));
  std::vector<int> starts;
  for (const auto& chunks : QueuedChunks(1))
    starts.push_back(chunks.at(0).first_position);
  EXPECT_THAT(starts, ElementsAre(0, 48, 96));
  ExpectSolo(1);
}

TEST_F(Teams, AWorkerThatStandsByTakesAVacantSeatAndNoOtherLoadsAgain) {
  Begin(2, 1, 3);
  EXPECT_EQ(status().workers[2].state, WorkerState::kStandby);
  SubmitAndRun(4);
  cluster_->Kill(1);
  ExpectSolo(4);
  EXPECT_EQ(cluster_->node(3).worker.part.tensor_rank, 0);
  EXPECT_EQ(cluster_->node(2).worker.loads, 1);
}

TEST_F(Teams, SurvivorsDivideTheModelAgainUntilAReplacementComes) {
  Begin(2, 2, 4);
  SubmitAndRun(4);
  cluster_->Kill(2);
  cluster_->Wait(absl::Seconds(4));
  EXPECT_THAT(status().detail, HasSubstr("waiting for a worker"));
  cluster_->Wait(absl::Seconds(2));
  EXPECT_THAT(sizes(), Pair(1, 3));
  ExpectSolo(4);

  SubmitAndRun(4);
  cluster_->Start();
  ExpectSolo(8);
  EXPECT_THAT(sizes(), Pair(2, 2));
}

TEST_F(Teams, RequestsWaitForAReplacementIfTheSurvivorsAreTooSmall) {
  Begin(2, 1, 2, {.least_team = 2});
  SubmitAndRun(4);
  cluster_->Kill(1);
  cluster_->Wait(absl::Seconds(25));
  EXPECT_EQ(status().queued_sequences, 4);
  cluster_->Start();
  ExpectSolo(4);
  EXPECT_EQ(cluster_->node(2).worker.loads, 1);

  cluster_->Kill(3);
  const SequenceId late = cluster_->Submit(Request(1));
  cluster_->Wait(absl::Seconds(31));
  EXPECT_THAT(cluster_->outcome(late).status.message(),
              HasSubstr("Too few workers are left"));
}

TEST_F(Teams, ANewcomerThatIsTooSmallDisturbsNobody) {
  Begin(2, 1, 2);
  cluster_->Kill(1);
  cluster_->Wait(absl::Seconds(6));
  const int64_t epoch = status().epoch;
  cluster_->StartMany(1, {.least_team = 3});
  EXPECT_THAT(cluster_->node(3).dismissal->message(), HasSubstr("too large"));
  EXPECT_EQ(status().epoch, epoch);
  EXPECT_EQ(status().state, ServerState::kReady);
}

TEST(Restart, GoesOnWithTheWorkersThatReturn) {
  for (const int tensor_size : {1, 3}) {
    FakeCluster cluster(
        {.workers = 3, .team = {tensor_size}, .restarted = true});
    cluster.StartMany(2);
    cluster.Kill(1);
    EXPECT_EQ(cluster.coordinator().state(), ServerState::kLoading);
    cluster.Wait(absl::Seconds(4));
    const SequenceId id = cluster.Submit(Request(1));
    cluster.Settle();
    EXPECT_EQ(cluster.outcome(id), cluster.solo(id));
  }
}

TEST(Restart, LeavesExpertsWhereTheyWere) {
  FakeCluster cluster({.workers = 2, .restarted = true});
  for (const std::vector<int32_t>& experts :
       {std::vector{7, 1, 2}, std::vector{0, 3, 4, 5, 6}}) {
    FakeWorker worker;
    worker.loaded.shard = {experts, experts, {}};
    cluster.Start(worker);
  }
  cluster.Settle();
  EXPECT_THAT(cluster.node(1).worker.placement.owners[1],
              ElementsAre(1, 0, 0, 1, 1, 1, 1, 0));
}

}  // namespace
}  // namespace amoeba
