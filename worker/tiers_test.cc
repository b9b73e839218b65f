// Whole steps on a device that has its own memory.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <variant>

#include "kernels/reference/backend.h"
#include "kernels/testing/deferred_backend.h"
#include "worker/layers/miss_balance.h"
#include "worker/spill_store.h"
#include "worker/testing/solo_runner.h"
#include "worker/testing/tiny_model.h"
#include "worker/transport/in_process.h"
#include "worker/worker.h"

namespace amoeba {
namespace {

using Kind = TinyModel::Kind;
using Logits = SoloRunner::Logits;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int64_t kMiB = 1 << 20;

int64_t BytesCopiedOnDemand(const CacheStats& stats) {
  return stats.bytes_copied - stats.prefetch_useful_bytes -
         stats.prefetch_wasted_bytes;
}

class Tiers : public testing::TestWithParam<Kind> {
 protected:
  SoloRunner MakeRunner(std::unique_ptr<Backend> backend, int slots,
                        int host_slots, Backend* miss_backend = nullptr) {
    return SoloRunner::Create(spec_,
                              {.max_seq_length = 32,
                               .max_batch_tokens = 32,
                               .kv_pages = SoloRunner::PagesEach(spec_, 32),
                               .expert_slots = slots,
                               .reader_threads = 2,
                               .host_slots = host_slots},
                              std::move(backend), miss_backend)
        .value();
  }

  // A prefill, and then a token at a time.
  Logits Generate(SoloRunner& runner) {
    std::vector<int32_t> tokens(24);
    std::iota(tokens.begin(), tokens.end(), 3);
    Logits all;
    for (int first = 0, end = 12; end <= 24; first = end++) {
      const Logits some = runner
                              .Run({runner.Chunk(tokens, first, end,
                                                 std::span(tokens).last(9))})
                              .value();
      all.insert(all.end(), some.begin(), some.end());
    }
    return all;
  }

  static std::unique_ptr<Backend> Device(int seed) {
    return MakeDeferredDevice(MakeReferenceBackend(), seed);
  }

  const TinyModel model_{{.kind = GetParam()}};
  const ModelSpec& spec_ = model_.spec();
  SoloRunner plain_ = MakeRunner(MakeReferenceBackend(), 20, 1);
  const Logits expected_ = Generate(plain_);
};

INSTANTIATE_TEST_SUITE_P(Kinds, Tiers,
                         testing::Values(Kind::kPlain, Kind::kEncoderDecoder,
                                         Kind::kHybrid));

TEST_P(Tiers, AnySlotsGiveTheSameBits) {
  for (int seed = 0; seed < 20; ++seed) {
    SoloRunner runner =
        MakeRunner(Device(seed), 1 + seed % 5 * 2, 1 + seed / 5 * 5);
    EXPECT_TRUE(Generate(runner) == expected_) << "seed " << seed;
    const CacheStats stats = runner.stats();
    EXPECT_EQ(stats.leased, 0);
    EXPECT_EQ(BytesCopiedOnDemand(stats),
              stats.misses * ExpertCache::SlotBytes(spec_));
  }
}

// Here the device and the CPU compute alike, so the results must be equal.
TEST_P(Tiers, SplitRunsSomeMissesOnTheCpuWithoutCopyingThem) {
  for (int seed = 0; seed < 12; ++seed) {
    const auto cpu = MakeDeferredBackend(MakeReferenceBackend(), seed);
    SoloRunner runner =
        MakeRunner(Device(seed), 1 + seed % 2, 1 + seed, cpu.get());
    EXPECT_TRUE(Generate(runner) == expected_) << "seed " << seed;
    const CacheStats stats = runner.stats();
    EXPECT_EQ(stats.leased, 0);
    EXPECT_LT(BytesCopiedOnDemand(stats),
              stats.misses * ExpertCache::SlotBytes(spec_));
  }
}

TEST(DenseWeights, ThoseLargerThanTheStagingArriveWhole) {
  const TinyModel model({.layers = 1, .hidden = 64, .vocab_size = 20'001});
  const auto logits = [&](std::unique_ptr<Backend> backend) {
    SoloRunner runner =
        SoloRunner::Create(model.spec(), {32, 32, 1, 1, 2}, std::move(backend))
            .value();
    return runner.Run({runner.Chunk(std::vector{5, 20'000}, 0, 2)}).value();
  };
  EXPECT_TRUE(logits(MakeDeferredDevice(MakeReferenceBackend(), 0)) ==
              logits(MakeReferenceBackend()));
}

// What a worker answers to its welcome, on a device with `capacity` bytes.
Report Load(const ModelSpec& spec, int64_t budget, int64_t capacity) {
  const auto transport = InProcessNetwork().MakeTransport(0);
  Worker worker(
      spec, *transport,
      {.memory = {.budget_bytes = 256 * kMiB, .device_budget_bytes = budget},
       .make_backend =
           [&](const std::string&) {
             return MakeDeferredDevice(MakeReferenceBackend(), 0, capacity);
           },
       .miss_backend = MakeReferenceBackend()});
  return *worker.Handle(Welcome{});
}

TEST(LoadEarly, LoadsAgainOnlyForAnotherInstructionSet) {
  const TinyModel model;
  const auto transport = InProcessNetwork().MakeTransport(0);
  for (const std::string named : {"guessed", "other"}) {
    std::string made;
    Worker worker(model.spec(), *transport,
                  {.memory = {.budget_bytes = 256 * kMiB},
                   .make_backend = [&](const std::string& set) {
                     made += set;
                     return MakeReferenceBackend();
                   }});
    worker.LoadEarly("guessed");
    EXPECT_TRUE(std::holds_alternative<Loaded>(
        *worker.Handle(Welcome{.instruction_set = named})));
    EXPECT_EQ(made, named == "other" ? "guessedother" : "guessed");
  }
}

TEST(DeviceBudget, AWorkerAllocatesNoMoreThanItPlans) {
  const TinyModel model({.hidden = 128, .experts = 24});
  const std::string refusal(
      std::get<Failure>(Load(model.spec(), 1, kMiB)).status.message());
  const int64_t least =
      std::stoll(refusal.substr(refusal.find("at least ") + 9)) * kMiB;
  EXPECT_TRUE(
      std::holds_alternative<Failure>(Load(model.spec(), least - kMiB, least)));

  const auto backend = MakeDeferredDevice(MakeReferenceBackend(), 0);
  const auto cpu = MakeReferenceBackend();
  const auto reader = WeightReader::Open(model.spec(), {}).value();
  const Footprint footprint =
      StepRunner::Measure(model.spec(), *backend, cpu.get());
  const MemoryPlan plan =
      PlanMemory(footprint,
                 {.budget_bytes = 256 * kMiB, .device_budget_bytes = 4 * kMiB})
          .value();
  const auto runner =
      StepRunner::Create(model.spec(), plan, *reader, *backend, cpu.get());
  ASSERT_TRUE(runner.ok());
  const DeviceMemory memory = *backend->device_memory();
  EXPECT_LE(memory.total - memory.free, DeviceUsage(footprint, plan).total());
  EXPECT_GT(memory.total - memory.free, 3.8 * kMiB);

  EXPECT_THAT(std::get<Loaded>(Load(model.spec(), least, least)).memory_plan,
              HasSubstr("host cache"));
}

TEST(DeviceBudget, OffloadedKvPagesComeOutOfTheHostBudget) {
  const TinyModel model({.hidden = 128});
  const auto backend = MakeDeferredDevice(MakeReferenceBackend(), 0);
  const Footprint footprint = StepRunner::Measure(model.spec(), *backend);
  MemoryPlan plan = PlanMemory(footprint, {.budget_bytes = 64 * kMiB,
                                           .device_budget_bytes = 4 * kMiB,
                                           .spill_bytes = 1024 * kMiB})
                        .value();
  const int64_t spill = plan.spill_slots * footprint.kv_page;
  EXPECT_GT(spill, 4 * kMiB);
  EXPECT_LE(spill, 8 * kMiB);
  const int64_t with = HostUsage(footprint, plan).total();
  plan.spill_slots = 0;
  EXPECT_GE(with - HostUsage(footprint, plan).total(), spill);
}

TEST(SpillStore, ASlotThatWasNeverWrittenCannotBeRead) {
  const auto store = SpillStore::InMemory(2).value();
  std::vector<std::byte> page(8);
  ASSERT_TRUE(store->Write(0, page).ok());
  EXPECT_TRUE(store->Read(0, page).ok());
  EXPECT_TRUE(absl::IsDataLoss(store->Read(1, page)));
}

TEST(DeviceBudget, OneThatIsNotFreeIsRefused) {
  const TinyModel model;
  EXPECT_THAT(std::get<Failure>(Load(model.spec(), 200 * kMiB, 100 * kMiB))
                  .status.message(),
              HasSubstr("only 100.0 MiB free"));
}

// The share of `misses` one-row misses a layer that a CPU of `speed` times the
// link's ends up with.
double CpuShare(MissBalance& balance, double speed, int misses) {
  std::vector<ExpertDemand> demands;
  for (int expert = 0; expert < misses; ++expert)
    demands.push_back({expert, 1});
  double taken = 0;
  for (int layer = -1000; layer < 1000; ++layer) {
    const auto count = static_cast<double>(balance.Choose(demands, 1).size());
    if (count > 0) balance.Observe(count / speed);
    if (layer >= 0) taken += count;
  }
  return taken / 1000 / misses;
}

TEST(MissBalance, SharesFollowTheSpeeds) {
  MissBalance balance(1);
  EXPECT_NEAR(CpuShare(balance, 3, 8), 0.75, 0.05);
  EXPECT_NEAR(CpuShare(balance, 0.5, 12), 0.33, 0.05);
}

TEST(MissBalance, ALoneMissIsCopiedSometimesOrAlways) {
  MissBalance balance(1);
  EXPECT_NEAR(CpuShare(balance, 4.5, 1), 0.8, 0.01);
  EXPECT_EQ(CpuShare(balance, 0.5, 1), 0);
}

TEST(MissBalance, ACpuThatWasSlowGetsAnotherChance) {
  MissBalance balance(1);
  EXPECT_LT(CpuShare(balance, 0.01, 4), 0.05);
  EXPECT_GT(CpuShare(balance, 3, 4), 0.6);
}

TEST(MissBalance, TheCpuTakesTheExpertsWithFewRows) {
  const ExpertDemand misses[] = {{0, 100}, {1, 2}, {2, 40}, {3, 1}};
  EXPECT_THAT(MissBalance(1).Choose(misses, 1), ElementsAre(3, 1));
}

}  // namespace
}  // namespace amoeba
