#include "coordinator/cluster/coordinator.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <variant>

#include "coordinator/testing/fake_cluster.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace amoeba {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::SizeIs;
using Health = FakeCluster::Health;
using Model = FakeWorker::Model;

constexpr int32_t kPoison = 255;

SequenceRequest Request(int32_t token = 1, int prompt = 10) {
  return {.prompt = std::vector<int32_t>(prompt, token), .max_new_tokens = 60};
}

bool HasPoison(const Command& command) {
  const auto* plan = std::get_if<StepPlan>(&command);
  return plan != nullptr &&
         std::ranges::any_of(plan->chunks, [](const SequenceChunk& chunk) {
           return std::ranges::count(chunk.tokens, kPoison) > 3;
         });
}

std::string Dismissed(FakeCluster& cluster, WorkerId worker) {
  const auto& dismissal = cluster.node(worker).dismissal;
  return dismissal ? dismissal->ToString() : "";
}

void ExpectAllSolo(FakeCluster& cluster, SequenceId first, SequenceId last) {
  for (SequenceId id = first; id <= last; ++id) {
    EXPECT_EQ(cluster.outcome(id), cluster.solo(id)) << "sequence " << id;
  }
  for (const WorkerStatus& worker : cluster.coordinator().status().workers) {
    EXPECT_EQ(worker.kv_pages_used, 0);
    EXPECT_EQ(worker.sequences, 0);
  }
}

TEST(Membership, WaitsForEveryFounderAndSettlesOnWhatAllCanDo) {
  FakeCluster cluster({.workers = 2});
  cluster.StartMany(1);
  EXPECT_EQ(cluster.node(1).worker.instruction_set, "");
  EXPECT_THAT(cluster.coordinator().CheckAccepting().message(),
              HasSubstr("waiting for 1 of 2 workers"));
  FakeWorker other;
  other.hello.instruction_sets = {"avx2"};
  other.loaded.max_seq_length = 100;
  other.loaded.budget_bytes *= 3;
  cluster.StartMany(1, other);
  EXPECT_EQ(cluster.node(1).worker.instruction_set, "avx2");
  const ServerStatus status = cluster.coordinator().status();
  EXPECT_EQ(status.state, ServerState::kReady);
  EXPECT_EQ(status.max_seq_length, 100);
  EXPECT_EQ(status.workers[0].experts, 4);
  EXPECT_EQ(status.workers[1].experts, 12);
}

TEST(Membership, RefusesByNameAWorkerThatDoesNotFit) {
  FakeCluster cluster;
  cluster.StartMany(1);
  std::vector<FakeWorker> workers(6);
  workers[0].hello.build = "older";
  workers[1].hello.model_fingerprint = "tuned";
  workers[2].hello.backend = "cuda";
  workers[3].hello.instruction_sets = {"avx2"};
  workers[4].loaded.max_seq_length = 100;
  workers[5].loaded.kv_pages = 7;
  const std::vector causes = {
      "older",     "tuned", "cuda", "[avx512]", "--max-seq-length 100",
      "7 KV pages"};
  for (size_t i = 0; i < workers.size(); ++i) {
    const WorkerId id = cluster.Start(workers[i]);
    cluster.Settle();
    EXPECT_THAT(Dismissed(cluster, id),
                AllOf(HasSubstr("(pid " + std::to_string(id) + ") was refused"),
                      HasSubstr(causes[i])));
  }
  EXPECT_EQ(cluster.coordinator().status().epoch, 1);
  EXPECT_EQ(cluster.coordinator().state(), ServerState::kReady);
}

TEST(Membership, FailsWithTheErrorOfAFounderThatCannotLoad) {
  FakeCluster cluster({.workers = 2});
  cluster.on_answer = [](WorkerId id, const Command&, Report& report) {
    if (id == 2) report = Failure{absl::DataLossError("file is cut short")};
  };
  cluster.StartMany(2);
  const ServerStatus status = cluster.coordinator().status();
  EXPECT_EQ(status.state, ServerState::kFailed);
  EXPECT_EQ(status.detail, "worker host (pid 2) failed: file is cut short");
  EXPECT_THAT(Dismissed(cluster, 1), HasSubstr(status.detail));
  EXPECT_THAT(Dismissed(cluster, cluster.Start()), HasSubstr(status.detail));
}

TEST(Membership, FailsIfAFounderHangsInLoadingOrInTheFirstExchange) {
  for (const bool loads : {false, true}) {
    FakeCluster cluster({.workers = 2});
    cluster.on_answer = [&](WorkerId id, const Command& command, Report&) {
      if (id == 2 && (!loads || std::holds_alternative<Formation>(command))) {
        cluster.node(2).health = Health::kStuck;
      }
    };
    cluster.StartMany(2);
    cluster.Wait(absl::Seconds(31));
    EXPECT_EQ(cluster.coordinator().state(), ServerState::kFailed);
    EXPECT_THAT(cluster.coordinator().status().detail,
                HasSubstr(loads ? "(pid 2) did not join the first exchange"
                                : "(pid 2) made no progress in loading"));
  }
}

TEST(Membership, AJoinerTakesAShardWithoutDroppingAStep) {
  FakeCluster cluster;
  cluster.StartMany(1);
  cluster.Submit(Request());
  cluster.RunSteps(3);
  cluster.StartMany(1);
  ExpectAllSolo(cluster, 1, 1);
  EXPECT_EQ(cluster.node(1).aborted_epoch, 0);
  EXPECT_EQ(cluster.coordinator().status().workers[1].experts, 8);
}

TEST(Membership, DrainsAndThenDismissesEveryWorker) {
  FakeCluster cluster({.workers = 2});
  cluster.StartMany(2);
  cluster.Submit(Request());
  cluster.coordinator().Drain();
  EXPECT_TRUE(absl::IsUnavailable(cluster.coordinator().CheckAccepting()));
  cluster.Settle();
  ExpectAllSolo(cluster, 1, 1);
  cluster.coordinator().Shutdown();
  EXPECT_EQ(Dismissed(cluster, 1), "OK");
  EXPECT_EQ(Dismissed(cluster, 2), "OK");
}

// Three workers in the middle of eight streams.
class Recovery : public testing::Test {
 protected:
  Recovery() {
    cluster_.StartMany(3);
    for (int i = 0; i < 8; ++i) cluster_.Submit(Request(i));
    cluster_.RunSteps(5);
  }

  FakeCluster cluster_{{.workers = 3}};
  Coordinator& coordinator_ = cluster_.coordinator();
};

TEST_F(Recovery, SurvivesAKillAtOnce) {
  cluster_.Kill(1);
  EXPECT_EQ(coordinator_.state(), ServerState::kRecovering);
  EXPECT_EQ(cluster_.node(2).aborted_epoch, 1);
  cluster_.Settle();
  ExpectAllSolo(cluster_, 1, 8);
  EXPECT_EQ(coordinator_.state(), ServerState::kReady);
  EXPECT_EQ(coordinator_.status().epoch, 2);
}

TEST_F(Recovery, EvictsAStoppedWorkerAndIgnoresItWhenItWakes) {
  cluster_.node(2).health = Health::kStopped;
  cluster_.Wait(absl::Seconds(2.5));
  EXPECT_EQ(Dismissed(cluster_, 2), "");
  cluster_.Wait(absl::Seconds(1));
  EXPECT_THAT(Dismissed(cluster_, 2), HasSubstr("(pid 2) sent no heartbeat"));
  cluster_.node(2).health = Health::kWell;
  cluster_.Settle();
  ExpectAllSolo(cluster_, 1, 8);
}

TEST_F(Recovery, LetsASlowStepRunAsLongAsItProgresses) {
  cluster_.node(2).health = Health::kSlow;
  cluster_.Wait(absl::Minutes(5));
  EXPECT_EQ(coordinator_.status().epoch, 1);
}

TEST_F(Recovery, BlamesNobodyForItsOwnSuspension) {
  cluster_.node(2).health = Health::kSlow;
  cluster_.Jump(absl::Minutes(5));
  cluster_.Wait(absl::Seconds(1));
  EXPECT_EQ(coordinator_.status().epoch, 1);
}

TEST_F(Recovery, EvictsOnlyTheWorkerThatIsStuck) {
  cluster_.node(2).health = Health::kStuck;
  cluster_.Wait(absl::Seconds(62));
  EXPECT_NE(Dismissed(cluster_, 2), "");
  EXPECT_THAT(coordinator_.status().workers, SizeIs(2));
  ExpectAllSolo(cluster_, 1, 8);
}

TEST_F(Recovery, EvictsTheWorkerThatAPartitionCutsOff) {
  cluster_.on_answer = [&](WorkerId id, const Command&, Report& report) {
    if (!Dismissed(cluster_, 1).empty()) return;
    if (auto* result = std::get_if<StepResult>(&report)) {
      result->status = absl::AbortedError("peer lost");
    } else if (auto* formed = std::get_if<Formed>(&report)) {
      formed->unreachable_ranks = id == 1 ? std::vector{1, 2} : std::vector{0};
    }
  };
  cluster_.Settle();
  EXPECT_THAT(Dismissed(cluster_, 1),
              HasSubstr("(pid 1) could not be reached in the first exchange by "
                        "worker host (pid 2), worker host (pid 3)"));
  ExpectAllSolo(cluster_, 1, 8);
}

TEST_F(Recovery, RejectsMessagesOfAnOldEpoch) {
  cluster_.Kill(3);
  cluster_.RunSteps(1);
  for (int64_t step = 0; step < 20; ++step) {
    coordinator_.OnReport(1, StepResult{.epoch = 1, .step = step});
    coordinator_.OnReport(1, StepResult{1, step, absl::DataLossError("late")});
  }
  coordinator_.OnReport(1, Endpoint{1, "stale"});
  coordinator_.OnReport(1, Formed{1, absl::InternalError("late")});
  cluster_.Settle();
  ExpectAllSolo(cluster_, 1, 8);
  EXPECT_EQ(coordinator_.status().epoch, 2);
  EXPECT_EQ(coordinator_.state(), ServerState::kReady);
}

TEST_F(Recovery, EvictsAWorkerWhoseTokensDoNotFitItsPlan) {
  cluster_.on_answer = [](WorkerId id, const Command&, Report& report) {
    auto* result = std::get_if<StepResult>(&report);
    if (result != nullptr && id == 1) result->samples.clear();
    if (result != nullptr && id == 2) result->samples.at(0).token = 256;
  };
  cluster_.Settle();
  EXPECT_THAT(Dismissed(cluster_, 1), HasSubstr("broke the protocol"));
  EXPECT_THAT(Dismissed(cluster_, 2), HasSubstr("broke the protocol"));
}

TEST_F(Recovery, GivesUpADeadlyRequestBeforeItKillsEveryWorker) {
  cluster_.on_answer = [&](WorkerId id, const Command& command, Report&) {
    if (HasPoison(command)) cluster_.Kill(id);
  };
  // Its first chunks are harmless, and must not clear its record.
  SequenceRequest deadly = Request(1, 150);
  std::fill_n(deadly.prompt.begin() + 120, 30, kPoison);
  const SequenceId id = cluster_.Submit(deadly);
  cluster_.Settle();
  EXPECT_TRUE(absl::IsAborted(cluster_.outcome(id).status));
  EXPECT_THAT(coordinator_.status().workers, SizeIs(1));
  ExpectAllSolo(cluster_, 1, 8);
}

TEST_F(Recovery, FailsOnlyTheRequestThatMeetsALastingReadError) {
  cluster_.on_answer = [](WorkerId, const Command& command, Report& report) {
    if (!HasPoison(command)) return;
    std::get<StepResult>(report).status = absl::DataLossError("bad sector");
  };
  const SequenceId id = cluster_.Submit(Request(kPoison));
  cluster_.Settle();
  EXPECT_THAT(cluster_.outcome(id).status.message(),
              HasSubstr("failed a step: bad sector"));
  EXPECT_THAT(coordinator_.status().workers, SizeIs(3));
  ExpectAllSolo(cluster_, 1, 8);
}

TEST_F(Recovery, SurvivesAnyNumberOfUnrelatedKills) {
  for (WorkerId victim = 1; victim <= 15; ++victim) {
    cluster_.Kill(victim);
    cluster_.Start();
    const size_t goal = cluster_.outcome(1).tokens.size() + 2;
    while (cluster_.outcome(1).tokens.size() < goal && cluster_.DeliverOne()) {
    }
  }
  EXPECT_FALSE(cluster_.outcome(1).ended());
  cluster_.Settle();
  ExpectAllSolo(cluster_, 1, 8);
}

TEST_F(Recovery, WaitsForAReplacementThatIsSlowToLoad) {
  for (const WorkerId id : {1, 2, 3}) cluster_.Kill(id);
  cluster_.Wait(absl::Seconds(20));
  EXPECT_THAT(coordinator_.status().detail, HasSubstr("waiting for a worker"));
  cluster_.node(cluster_.Start()).health = Health::kSlow;
  cluster_.Wait(absl::Minutes(2));
  cluster_.node(4).health = Health::kWell;
  cluster_.Settle();
  ExpectAllSolo(cluster_, 1, 8);
}

TEST_F(Recovery, FailsRequestsWhenNoWorkerComes) {
  for (const WorkerId id : {1, 2, 3}) cluster_.Kill(id);
  cluster_.Wait(absl::Seconds(31));
  for (SequenceId id = 1; id <= 8; ++id) {
    EXPECT_THAT(cluster_.outcome(id).status.ToString(),
                HasSubstr("UNAVAILABLE: No worker is left"));
  }
  cluster_.StartMany(1);
  cluster_.Submit(Request());
  cluster_.Settle();
  ExpectAllSolo(cluster_, 9, 9);
}

// Half of the seeds divide the model.
Team::Options TeamFor(uint32_t seed) {
  constexpr auto kSizes = std::to_array<std::pair<int, int>>(
      {{1, 1}, {1, 1}, {1, 1}, {1, 1}, {2, 1}, {1, 2}, {1, 3}, {2, 2}});
  const auto [tensor_size, stages] = kSizes[seed / 12 % kSizes.size()];
  return {tensor_size, stages, absl::ZeroDuration()};
}

// Faults land between any two messages, those of a formation too.
void RunSchedule(Model model, uint32_t seed, SchedulerCounts& total) {
  const Team::Options team = TeamFor(seed);
  constexpr int kRequests = 12;
  std::mt19937 random(seed);
  const bool has_encoder = model == Model::kEncoderDecoder;
  const auto disk =
      std::make_shared<std::map<std::string, std::vector<int32_t>>>();
  const auto random_worker = [&] {
    FakeWorker worker = {.disk = seed % 3 == 0 ? disk : nullptr};
    worker.loaded.disk_pages = worker.disk ? 24 : 0;
    Loaded& loaded = worker.loaded;
    loaded.kv_pages =
        PageLayout(FakeWorker::Spec(model)).SequencePages(256, 0) +
        (model == Model::kRecurrent ? Draw(random, 0, 12) : 0);
    loaded.max_batch_tokens = Draw(random, 4, 64);
    if (has_encoder) loaded.max_seq_length = loaded.max_batch_tokens = 128;
    loaded.spill_slots = Draw(random, 0, 3) * Draw(random, 1, 10);
    worker.step_micros = 1000;
    return worker;
  };
  int started = std::max(Draw(random, 1, 4), team.size());
  FakeCluster cluster({.workers = started,
                       .max_batch_size = Draw(random, 1, 10),
                       .prefix_cache = seed % 4 != 0,
                       .team = team},
                      seed, model);
  cluster.StartMany(started, random_worker());
  int errors_left = 4;  // A sequence that meets more in a row is given up.
  cluster.on_answer = [&](WorkerId, const Command&, Report& report) {
    auto* result = std::get_if<StepResult>(&report);
    if (result != nullptr && Draw(random, 0, 200) == 0 && errors_left-- > 0) {
      result->status = absl::DataLossError("read error");
    }
  };
  std::set<SequenceId> cancelled;
  std::map<SequenceId, size_t> tokens_at_last_kill;
  std::set<SequenceId> hit_twice;  // With no token in between.
  for (int id = 1; id <= kRequests; ++id) {
    SequenceRequest request = has_encoder ? RandomRequest(random, 256, 128, 126)
                                          : RandomRequest(random, 256, 60, 190);
    if (has_encoder) UseEncoder(request);
    if (id % 3 == 0) request.constraint = FickleConstraint(seed, 256);
    if (id % 4 == 0 && !disk->empty())
      disk->erase(std::next(
          disk->begin(), Draw(random, 1, static_cast<int>(disk->size())) - 1));
    cluster.Submit(request);
    for (int n = Draw(random, 0, 80); n > 0; --n) cluster.DeliverOne();
    const int fault = Draw(random, 0, 7);
    if (fault == 0) {
      cluster.Kill(Draw(random, 1, started));
      for (SequenceId open = 1; open <= id; ++open) {
        const size_t tokens = cluster.outcome(open).tokens.size();
        const auto [it, first] = tokens_at_last_kill.try_emplace(open, tokens);
        if (!first && std::exchange(it->second, tokens) == tokens) {
          hit_twice.insert(open);
        }
      }
    }
    if (fault <= 1) started = static_cast<int>(cluster.Start(random_worker()));
    if (fault == 2) {
      const SequenceId victim = Draw(random, 1, id);
      cluster.coordinator().Cancel(victim);
      cancelled.insert(victim);
    }
  }
  cluster.Settle();
  for (SequenceId id = 1; id <= kRequests; ++id) {
    const bool taken_for_deadly =
        hit_twice.contains(id) && absl::IsAborted(cluster.outcome(id).status);
    if (!cancelled.contains(id) && !taken_for_deadly) {
      ExpectAllSolo(cluster, id, id);
    }
  }
  AddTo(total, cluster.coordinator().status().counts);
}

TEST(RandomSchedules, GiveSoloOutputsAndLeakNoPage) {
  for (const Model model : {Model::kDecoder, Model::kEncoderDecoder,
                            Model::kRecurrent, Model::kWindowed}) {
    SCOPED_TRACE(static_cast<int>(model));
    SchedulerCounts total;
    for (uint32_t seed = 0; seed < 384; ++seed) {
      SCOPED_TRACE(seed);
      RunSchedule(model, seed, total);
    }
    EXPECT_GT(total.preemptions, 100);
    EXPECT_GT(total.restored_pages, 0);
    EXPECT_EQ(total.loaded_pages > 0, model != Model::kEncoderDecoder);
    EXPECT_GT(total.accepted_tokens, 100);
    EXPECT_GT(total.drafted_tokens, total.accepted_tokens + 100);
  }
}

// Long answers to a few prompts in one small pool. Moves fail, and so do the
// steps that make them.
SchedulerCounts RunUnderPressure(Model model, uint32_t seed) {
  constexpr int kRequests = 16;
  std::mt19937 random(seed);
  FakeWorker worker;
  worker.loaded.kv_pages =
      2 * PageLayout(FakeWorker::Spec(model)).SequencePages(128, 0);
  worker.loaded.max_seq_length = worker.loaded.max_batch_tokens = 128;
  worker.loaded.spill_slots = Draw(random, 1, 24);
  if (seed % 3 == 0) {
    worker.disk =
        std::make_shared<std::map<std::string, std::vector<int32_t>>>();
    worker.loaded.disk_pages = 16;
  }
  worker.step_micros = 1000;
  const Team::Options team = TeamFor(seed);
  FakeCluster cluster(
      {.workers = team.size(), .prefix_cache = seed % 4 != 0, .team = team},
      seed, model);
  cluster.StartMany(team.size(), worker);
  cluster.on_answer = [&](WorkerId id, const Command& command, Report& report) {
    cluster.node(id).worker.fails_moves = Draw(random, 0, 40) == 0;
    if (worker.disk && Draw(random, 0, 100) == 0) worker.disk->clear();
    const auto* plan = std::get_if<StepPlan>(&command);
    if (plan != nullptr && !plan->saves.empty() && Draw(random, 0, 20) == 0) {
      for (const PageMove& move :
           plan->saves) {  // As if it had come no further.
        cluster.node(id)
            .worker.spill[static_cast<size_t>(move.slot) * kPageTokens] = -1;
      }
      std::get<StepResult>(report).status = absl::DataLossError("read error");
    }
  };
  for (int i = 0; i < kRequests; ++i) {
    std::mt19937 few(random() % 6);
    SequenceRequest request = RandomRequest(few, 256, 60, 0);
    request.max_new_tokens = Draw(random, 30, 66);
    if (model == Model::kEncoderDecoder) {
      UseEncoder(request);
      request.max_new_tokens += 60;
    }
    cluster.Submit(request);
  }
  cluster.Settle();
  ExpectAllSolo(cluster, 1, kRequests);
  return cluster.coordinator().status().counts;
}

TEST(RandomSchedules, OffloadedPagesComeBackOrAreComputedAgain) {
  for (const Model model : {Model::kDecoder, Model::kEncoderDecoder,
                            Model::kRecurrent, Model::kWindowed}) {
    SCOPED_TRACE(static_cast<int>(model));
    SchedulerCounts total;
    for (uint32_t seed = 0; seed < 192; ++seed) {
      SCOPED_TRACE(seed);
      AddTo(total, RunUnderPressure(model, seed));
    }
    EXPECT_GT(total.restored_pages, 100);
    EXPECT_GT(total.failed_moves, 10);
  }
}

TEST(Pacing, AShortRequestInterruptsALongStepAndNobodyIsBlamed) {
  FakeCluster cluster;
  FakeWorker worker;
  worker.loaded.max_batch_tokens = 256;
  cluster.StartMany(2, worker);
  cluster.Submit({.prompt = std::vector<int32_t>(240, 1), .max_new_tokens = 2});
  cluster.Jump(absl::Seconds(1));
  const SequenceId newcomer =
      cluster.Submit({.prompt = {2, 3}, .max_new_tokens = 2});
  EXPECT_EQ(cluster.coordinator().state(), ServerState::kReady);
  cluster.RunSteps(1);
  EXPECT_EQ(cluster.outcome(newcomer).tokens.size(), 1);
  EXPECT_EQ(cluster.outcome(1).tokens.size(), 0);
  cluster.Settle();
  ExpectAllSolo(cluster, 1, 2);
}

TEST(Damage, LogitsThatAreNotFiniteFailOneRequestAndNoEpoch) {
  FakeCluster cluster;
  cluster.StartMany(1);
  const int64_t epoch = cluster.coordinator().status().epoch;
  cluster.on_answer = [](WorkerId, const Command&, Report& report) {
    auto* result = std::get_if<StepResult>(&report);
    if (result != nullptr && result->samples.size() == 2)
      result->samples[1].token = SampledToken::kNotFinite;
  };
  for (const int32_t token : {1, 2})
    cluster.Submit({.prompt = {token}, .max_new_tokens = 9});
  cluster.Settle();
  ExpectAllSolo(cluster, 1, 1);
  EXPECT_TRUE(absl::IsDataLoss(cluster.outcome(2).status));
  EXPECT_EQ(cluster.coordinator().status().epoch, epoch);
}

TEST(Capacity, CountsFixedPagesAndTheRowsOfASourceText) {
  const auto verdict = [](Model model, int kv_pages, int max_batch_tokens) {
    FakeCluster cluster({}, 1, model);
    FakeWorker worker;
    worker.loaded.kv_pages = kv_pages;
    worker.loaded.max_batch_tokens = max_batch_tokens;
    cluster.StartMany(1, worker);
    return Dismissed(cluster, 1);
  };
  EXPECT_EQ(verdict(Model::kRecurrent, 12, 1), "");
  EXPECT_THAT(verdict(Model::kRecurrent, 11, 1), HasSubstr("11 KV pages"));
  EXPECT_EQ(verdict(Model::kEncoderDecoder, 16, 256), "");
  EXPECT_THAT(verdict(Model::kEncoderDecoder, 15, 256),
              HasSubstr("15 KV pages"));
  EXPECT_THAT(verdict(Model::kEncoderDecoder, 16, 255), HasSubstr("255 rows"));
}

}  // namespace
}  // namespace amoeba
