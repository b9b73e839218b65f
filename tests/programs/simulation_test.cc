// The whole cluster in one process. Whatever happens to it, every request must
// get the tokens, scores and logits that it gets alone on one plain worker.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "model/spec/page_layout.h"
#include "tests/programs/simulated_cluster.h"
#include "worker/testing/tiny_model.h"

namespace amoeba {
namespace {

constexpr int kMaxPrompt = 40;
constexpr int kMaxNewTokens = 24;
constexpr int kContext = kMaxPrompt + kMaxNewTokens;
constexpr int kLeastPages = kContext / kPageTokens;
constexpr int64_t kBudget = int64_t{2} << 30;

using Kind = TinyModel::Kind;

// So many tenths of all the fault schedules.
uint32_t Schedules(int tenths) {
  const char* all = std::getenv("AMOEBA_FAULT_SCHEDULES");
  return (all != nullptr ? std::stoi(all) : 500) / 10 * tenths;
}

// With one sequence's state and source on top, and the rows for a source text.
MemoryRequest Memory(const TinyModel& model, int kv_pages, int expert_slots,
                     int max_batch_tokens) {
  const int source = model.spec().encoder ? kContext : 0;
  return {
      .budget_bytes = kBudget,
      .device_budget_bytes = kBudget,
      .max_seq_length = kContext,
      .max_batch_tokens = std::max(max_batch_tokens, source),
      .kv_pages = kv_pages + PageLayout(model.spec()).SequencePages(0, source),
      .expert_slots = expert_slots};
}

// Requests, and what each comes to alone.
struct Reference {
  explicit Reference(const TinyModel::Options& options) : model(options) {
    std::mt19937 random(1);
    SimulatedCluster plain(model.spec(),
                           {.coordinator = {.speculation = false}});
    plain.Start(Memory(model, kLeastPages, 0, kContext));
    plain.Settle();
    for (int i = 0; i < 64; ++i) {
      requests.push_back(RandomRequest(random, model.spec().vocab_size,
                                       kMaxPrompt, kMaxNewTokens));
      // Many must outgrow a page together, or none would be preempted.
      if (i % 2 == 0) requests.back().prompt.resize(kPageTokens - i % 5, i);
      if (model.spec().encoder) {
        UseEncoder(requests.back());
        requests.back().max_new_tokens += kPageTokens;  // Likewise.
      }
      const SequenceId id = plain.Submit(requests.back());
      plain.Settle();
      outcomes.push_back(plain.outcome(id));
      EXPECT_TRUE(outcomes.back().finish.has_value());
    }
  }

  TinyModel model;
  std::vector<SequenceRequest> requests;
  std::vector<Outcome> outcomes;
};

class Simulation : public testing::Test {
 protected:
  explicit Simulation(const TinyModel::Options& model = {})
      : reference_(model) {}

  void Begin(const SimulatedCluster::Options& options, int workers,
             const MemoryRequest& memory) {
    cluster_.emplace(reference_.model.spec(), options);
    for (int i = 0; i < workers; ++i) {
      cluster_->Start(memory);
      cluster_->Settle();
    }
  }

  SequenceId SubmitAny() {
    const size_t index = random_() % reference_.requests.size();
    const SequenceId id = cluster_->Submit(reference_.requests[index]);
    open_[id] = &reference_.outcomes[index];
    return id;
  }

  void Cancel(SequenceId id) {
    cluster_->Cancel(id);
    open_.erase(id);
  }

  void FinishAndCheck() {
    cluster_->Recover();
    for (const auto& [id, expected] : std::exchange(open_, {})) {
      ASSERT_EQ(cluster_->outcome(id), *expected) << "sequence " << id;
    }
    const ServerStatus status = cluster_->Status();
    ASSERT_EQ(status.state, ServerState::kReady) << status.detail;
    ASSERT_EQ(status.running_sequences + status.queued_sequences, 0);
    for (const WorkerStatus& worker : status.workers) {
      ASSERT_EQ(worker.kv_pages_used, 0);
      ASSERT_EQ(worker.cache.leased, 0);
    }
  }

  int64_t SpillBytes(int pages) const {
    const PageLayout layout(reference_.model.spec());
    return pages * std::ssize(layout.groups) * layout.page_bytes;
  }

  MemoryRequest RandomMemory() {
    MemoryRequest memory =
        Memory(reference_.model, Draw(random_, kLeastPages, 6),
               Draw(random_, 1, 8), Draw(random_, 8, 48));
    memory.budget_bytes *= Draw(random_, 1, 3);
    memory.spill_bytes = SpillBytes(Draw(random_, 0, 24));
    return memory;
  }

  // A few requests, and one fault in the middle of them.
  void RunWave() {
    SequenceId last = 0;
    for (int n = Draw(random_, 2, 5); n > 0; --n) last = SubmitAny();
    const std::vector<WorkerId> workers = cluster_->workers();
    const WorkerId victim = workers[random_() % workers.size()];
    cluster_->Run(Draw(random_, 0, 12));
    if (Draw(random_, 0, 3) == 0) Cancel(last);
    const int fault = Draw(random_, 0, 23);
    if (fault != 17 && workers.size() < 5 && Draw(random_, 0, 2) == 0) {
      cluster_->Start(RandomMemory());
      cluster_->Run(Draw(random_, 0, 12));
    }
    if (fault < 7) {
      cluster_->Kill(victim);
    } else if (fault < 9) {
      cluster_->Stop(victim);
    } else if (fault < 12) {
      cluster_->FailExchange(victim, Draw(random_, 1, 8));
    } else if (fault < 17) {
      cluster_->FailNextRead(victim);
    } else if (fault == 17) {
      cluster_->Partition(victim);
    } else if (fault >= 20) {
      // Alone, after a worker, or before one.
      if (fault == 22) cluster_->Kill(victim);
      cluster_->KillCoordinator();
      ++restarts_;
      cluster_->Run(Draw(random_, 0, 24));
      if (fault == 23) cluster_->Kill(victim);
    }
    cluster_->Run(Draw(random_, 0, 12));
    if (Draw(random_, 0, 2) == 0 && cluster_->workers().size() < workers.size())
      cluster_->Start(RandomMemory());
    cluster_->Recover();
    while (cluster_->workers().empty()) {
      cluster_->Start(RandomMemory());
      cluster_->Recover();
    }
    FinishAndCheck();
  }

  // Two waves in a cluster of any layout.
  void RunSchedule(uint32_t seed) {
    constexpr auto kSizes = std::to_array<std::pair<int, int>>(
        {{1, 1}, {1, 1}, {1, 1}, {2, 1}, {4, 1}, {1, 2}, {1, 3}, {2, 2}});
    random_.seed(seed);
    const auto [tensor_size, stages] = kSizes[random_() % kSizes.size()];
    const int workers = std::max(Draw(random_, 1, 4), tensor_size * stages);
    const int max_batch_size = Draw(random_, 2, 6);
    Begin({.coordinator = {.workers = tensor_size * stages,
                           .max_batch_size = max_batch_size,
                           .worker_wait = absl::Hours(1),
                           .rebalancing = {1, 0, 0},
                           .team = {tensor_size, stages,
                                    absl::Seconds(Draw(random_, 0, 2))}},
           .network = {seed, absl::Microseconds(seed % 5 == 0 ? 100 : 0)},
           .deferred = seed % 2 == 0,
           .on_devices = seed % 7 == 0},
          workers, RandomMemory());
    for (int wave = 0; wave < 2; ++wave) ASSERT_NO_FATAL_FAILURE(RunWave());
  }

  const Reference reference_;
  int restarts_ = 0;
  std::mt19937 random_{1};
  std::optional<SimulatedCluster> cluster_;
  std::map<SequenceId, const Outcome*> open_;
};

class EveryKind : public Simulation, public testing::WithParamInterface<Kind> {
 protected:
  EveryKind() : Simulation({.kind = GetParam()}) {}
};

INSTANTIATE_TEST_SUITE_P(Simulation, EveryKind,
                         testing::Values(Kind::kPlain, Kind::kEncoderDecoder,
                                         Kind::kHybrid));

TEST_P(EveryKind, FaultsChangeNoOutputAndLeakNothing) {
  const uint32_t seeds = Schedules(GetParam() == Kind::kPlain ? 4 : 2);
  SchedulerCounts total;
  int read_errors = 0;
  int rebalanced = 0;
  for (uint32_t seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    ASSERT_NO_FATAL_FAILURE(RunSchedule(seed));
    const ServerStatus status = cluster_->Status();
    AddTo(total, status.counts);
    read_errors += cluster_->read_errors();
    // An epoch accounts for one placement at most.
    rebalanced += status.placement_version > status.epoch ? 1 : 0;
  }
  RecordProperty("preemptions", total.preemptions);
  RecordProperty("read_errors", read_errors);
  RecordProperty("rebalanced", rebalanced);
  EXPECT_GT(total.preemptions, seeds / 30);
  EXPECT_GT(total.saved_pages, 0);
  if (GetParam() != Kind::kHybrid) {  // Which has no pages to spare for drafts.
    EXPECT_GT(total.accepted_tokens, 0);
  }
  EXPECT_GT(read_errors, 10);
  EXPECT_GT(rebalanced, 10);
  EXPECT_GT(restarts_, 10);
}

class Quantised : public Simulation {
 protected:
  Quantised() : Simulation({.type = WeightType::kQ8_0, .hidden = 64}) {}
};

TEST_F(Quantised, RowsThatTravelInInt8ChangeNoOutput) {
  for (uint32_t seed = 0; seed < Schedules(2); ++seed) {
    SCOPED_TRACE(seed);
    ASSERT_NO_FATAL_FAILURE(RunSchedule(seed));
  }
}

TEST_P(EveryKind, OffloadedPagesAndTheirLossChangeNoOutput) {
  SchedulerCounts total;
  for (uint32_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    random_.seed(seed);
    // Room for two sequences to start, but not to grow.
    MemoryRequest memory = Memory(reference_.model, kLeastPages + 1, 0, 32);
    memory.kv_pages += 2 * PageLayout(reference_.model.spec()).state_pages;
    memory.spill_bytes = SpillBytes(64);
    Begin({.coordinator = {.prefix_cache = seed % 4 != 0},
           .network = {seed},
           .on_devices = seed % 2 == 0},
          1, memory);
    if (seed % 3 == 0) cluster_->FailMove(1, Draw(random_, 1, 4));
    // Without a state or a source, only the few prompts that fill a page are
    // restored.
    const int requests = GetParam() == Kind::kPlain ? 20 : 8;
    for (int round = 0; round < 2; ++round) {
      random_.seed(seed);  // The same again, whose pages have left the pool.
      for (int i = 0; i < requests; ++i) SubmitAny();
    }
    ASSERT_NO_FATAL_FAILURE(FinishAndCheck());
    AddTo(total, cluster_->Status().counts);
  }
  EXPECT_GT(total.restored_pages, 10);
  EXPECT_GT(total.failed_moves, 0);
}

TEST_P(EveryKind, RightAndWrongDraftsChangeNoOutput) {
  Begin({.coordinator = {.max_batch_size = 2}}, 2,
        Memory(reference_.model, 64, 0, 32));
  for (int i = 0; i < 128; ++i) SubmitAny();
  FinishAndCheck();
  const SchedulerCounts counts = cluster_->Status().counts;
  EXPECT_GT(counts.accepted_tokens, 50);
  EXPECT_GT(counts.drafted_tokens - counts.accepted_tokens, 20);
}

TEST_F(Simulation, ClientsThatLeaveAtAnyStageLeaveNothingBehind) {
  Begin({.coordinator = {.max_batch_size = 1}}, 2,
        Memory(reference_.model, 4, 2, 16));
  SequenceRequest request = {.prompt = std::vector<int32_t>(kMaxPrompt, 1),
                             .max_new_tokens = kMaxNewTokens};
  const auto ranks = std::ssize(cluster_->workers());
  for (int round = 0; round < 100; ++round) {
    for (const int steps : {1, 4}) {  // Its prefill takes three.
      request.prompt[0] = round;      // So that no prefix is cached.
      request.prompt[1] = steps;
      const SequenceId running = cluster_->Submit(request);
      const SequenceId queued = cluster_->Submit(request);
      cluster_->Run(steps * ranks);
      ASSERT_EQ(cluster_->Status().queued_sequences, 1);
      ASSERT_EQ(cluster_->outcome(running).tokens.size(), steps == 1 ? 0 : 2);
      Cancel(queued);
      Cancel(running);
      ASSERT_NO_FATAL_FAILURE(FinishAndCheck());
    }
  }
  SubmitAny();
  FinishAndCheck();
}

TEST_F(Simulation, SixteenRequestsShareASmallPool) {
  Begin({}, 1, Memory(reference_.model, kLeastPages + 3, 0, 32));
  for (int round = 0; round < 4; ++round) {
    for (int i = 0; i < 16; ++i) SubmitAny();
    FinishAndCheck();
  }
  EXPECT_GT(cluster_->Status().counts.preemptions, 0);
}

TEST_F(Simulation, AThousandMixedRequestsRunUnderEviction) {
  Begin({}, 2, Memory(reference_.model, 24, 2, 64));
  for (int i = 0; i < 1000; ++i) SubmitAny();
  FinishAndCheck();
  for (const WorkerStatus& worker : cluster_->Status().workers) {
    EXPECT_GT(worker.cache.evictions, 1000);
    EXPECT_LE(worker.cache.resident, 2);
  }
}

}  // namespace
}  // namespace amoeba
