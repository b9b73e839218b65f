#include "worker/memory/memory_plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string>

#include "base/tensor.h"

namespace amoeba {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr int64_t kMiB = 1 << 20;

Footprint Example() {
  return {.max_positions = 32768,
          .experts = 1000,
          .runtime = 50 * kMiB,
          .dense_weights = 200 * kMiB,
          .expert_slot = 4 * kMiB + 64,
          .kv_page = kMiB,
          .reader = 2 * kMiB,
          .scratch = [](int tokens) { return kMiB + tokens * kMiB / 8; }};
}

Footprint OnAGpu() {
  Footprint footprint = Example();
  footprint.runtime = 600 * kMiB;
  footprint.host = {.runtime = 300 * kMiB,
                    .kv_page = 512,
                    .scratch = [](int tokens) { return tokens * 2048; }};
  return footprint;
}

// The number that follows `words` in an error.
int64_t NumberAfter(const absl::Status& status, std::string_view words) {
  const std::string message(status.message());
  return std::stoll(message.substr(message.find(words) + words.size()));
}

TEST(MemoryPlan, HoldsEveryExpertAndTheWholeContextWhenItCan) {
  const MemoryPlan plan =
      PlanMemory(Example(), {.budget_bytes = 8192 * kMiB}).value();
  EXPECT_EQ(plan.expert_slots, 1000);
  EXPECT_EQ(plan.max_seq_length, 32768);
  EXPECT_EQ(plan.max_batch_tokens, 512);
}

TEST(MemoryPlan, LendsTheEmptyKvPagesOfATightBudgetToExperts) {
  constexpr int64_t kBudget = 1024 * kMiB;
  const MemoryPlan plan =
      PlanMemory(Example(), {.budget_bytes = kBudget}).value();
  for (int pages = 0; pages <= plan.kv_pages; ++pages) {
    MemoryPlan used = plan;
    used.kv_pages = pages;
    used.expert_slots = SlotsBeside(Example(), plan, pages);
    const int64_t idle = kBudget - HostUsage(Example(), used).total();
    ASSERT_TRUE(idle >= 0 && idle < 13 * kMiB) << idle << " with " << pages;
  }
  EXPECT_GE(plan.max_seq_length, 4096);
}

TEST(MemoryPlan, ARefusalNamesTheLeastBudgetAndTheLongestContextThatFit) {
  for (const int workers : {1, 3}) {
    const MemoryRequest request = {.budget_bytes = 400 * kMiB,
                                   .local_workers = workers,
                                   .max_seq_length = 32768};
    const absl::Status refusal = PlanMemory(Example(), request).status();
    ASSERT_TRUE(absl::IsResourceExhausted(refusal));

    MemoryRequest richer = request;
    richer.budget_bytes = NumberAfter(refusal, "at least ") * kMiB / workers;
    EXPECT_TRUE(PlanMemory(Example(), richer).ok());
    richer.budget_bytes -= kMiB;
    EXPECT_FALSE(PlanMemory(Example(), richer).ok());

    MemoryRequest shorter = request;
    shorter.max_seq_length =
        static_cast<int>(NumberAfter(refusal, "--max-seq-length to "));
    EXPECT_TRUE(PlanMemory(Example(), shorter).ok());
    ++shorter.max_seq_length;
    EXPECT_FALSE(PlanMemory(Example(), shorter).ok());
  }
}

TEST(MemoryPlan, RefusesAContextThatTheModelOrThePagesLack) {
  MemoryRequest request = {.budget_bytes = 8192 * kMiB,
                           .max_seq_length = 32769};
  EXPECT_THAT(PlanMemory(Example(), request).status().message(),
              HasSubstr("only 32768 positions"));
  request.max_seq_length = 65;
  request.kv_pages = 2;
  EXPECT_THAT(PlanMemory(Example(), request).status().message(),
              HasSubstr("needs 3 KV pages"));
}

TEST(MemoryPlan, HostSlotsTakeTheHostBudgetOnlyIfTheDeviceLacksExperts) {
  MemoryRequest request = {.budget_bytes = 2048 * kMiB,
                           .device_budget_bytes = 2048 * kMiB};
  const MemoryPlan tight = PlanMemory(OnAGpu(), request).value();
  EXPECT_GT(tight.expert_slots, 200);
  EXPECT_GT(HostUsage(OnAGpu(), tight).total(), 2043 * kMiB);
  EXPECT_GT(DeviceUsage(OnAGpu(), tight).total(), 2046 * kMiB);
  request.device_budget_bytes = 8192 * kMiB;
  const MemoryPlan ample = PlanMemory(OnAGpu(), request).value();
  EXPECT_EQ(ample.expert_slots, 1000);
  EXPECT_LT(HostUsage(OnAGpu(), ample).total(), 400 * kMiB);
}

TEST(MemoryPlan, ARefusalNamesTheLeastOfBothBudgets) {
  MemoryRequest request = {.budget_bytes = kMiB,
                           .local_workers = 2,
                           .device_budget_bytes = kMiB,
                           .device_share = 0.25};
  const absl::Status refusal = PlanMemory(OnAGpu(), request).status();
  request.device_budget_bytes = NumberAfter(refusal, "at least ") * kMiB / 4;
  request.budget_bytes = NumberAfter(refusal, "and at least ") * kMiB / 2;
  EXPECT_EQ(PlanMemory(OnAGpu(), request).value().host_slots, 1);

  MemoryRequest poorer = request;
  poorer.device_budget_bytes -= kMiB / 4;
  EXPECT_THAT(PlanMemory(OnAGpu(), poorer).status().message(),
              AllOf(HasSubstr("--device-memory"), Not(HasSubstr("host"))));
  poorer = request;
  poorer.budget_bytes -= kMiB / 2;
  EXPECT_THAT(PlanMemory(OnAGpu(), poorer).status().message(),
              AllOf(HasSubstr("--host-memory"), Not(HasSubstr("device"))));
}

TEST(MemoryPlan, ASequenceAlsoNeedsPagesForItsStateAndItsSource) {
  Footprint footprint = Example();
  footprint.layout.state_pages = 2;  // Before a step and after it.
  MemoryRequest request = {.budget_bytes = 8192 * kMiB, .kv_pages = 8};
  EXPECT_EQ(PlanMemory(footprint, request).value().max_seq_length, 128);
  footprint.has_encoder = true;
  EXPECT_EQ(PlanMemory(footprint, request).value().max_seq_length, 64);
  request.max_batch_tokens = 50;
  EXPECT_EQ(PlanMemory(footprint, request).value().max_seq_length, 50);
  request.max_seq_length = 51;
  EXPECT_THAT(PlanMemory(footprint, request).status().message(),
              HasSubstr("--max-batch-tokens"));
  request = {.budget_bytes = 8192 * kMiB, .kv_pages = 5};
  EXPECT_THAT(PlanMemory(footprint, request).status().message(),
              HasSubstr("needs 6 KV pages"));
}

TEST(MemoryPlan, ASlidingWindowNeedsOnlyItsLatestPages) {
  Footprint footprint = Example();
  footprint.layout.groups = {{}, {.window = 128}};
  MemoryRequest request = {.budget_bytes = 8192 * kMiB,
                           .max_seq_length = 32768,
                           .max_batch_size = 1};
  EXPECT_EQ(PlanMemory(footprint, request).value().kv_pages, 1024 + 21);
  request = {.budget_bytes = 8192 * kMiB, .kv_pages = 10};  // For each group.
  EXPECT_EQ(PlanMemory(footprint, request).value().max_seq_length, 320);
}

TEST(MemoryPlan, OldPrefixesGetAnEighthOfAHostBudgetUnlessThePagesAreGiven) {
  MemoryRequest request = {.budget_bytes = 16384 * kMiB,
                           .device_budget_bytes = 16384 * kMiB};
  EXPECT_EQ(PlanMemory(Example(), request).value().prefix_pages, 2048);
  EXPECT_EQ(PlanMemory(OnAGpu(), request).value().prefix_pages, 0);
  request.kv_pages = 5000;
  EXPECT_EQ(PlanMemory(Example(), request).value().prefix_pages, 0);
}

TEST(MemoryPlan, AnyPlanFitsItsBudgetsAndKeepsTheRequest) {
  std::mt19937 random(5);
  const auto maybe = [&](int most) {
    return random() % 2 == 0 ? 0 : static_cast<int>(1 + random() % most);
  };
  const auto budget = [&] {
    return static_cast<int64_t>(random()) << random() % 3 >> random() % 4;
  };
  const auto kept = [](int asked, int got) {
    return asked == 0 || asked == got;
  };
  int planned = 0;
  for (int i = 0; i < 8000; ++i) {
    Footprint footprint = i % 2 == 0 ? Example() : OnAGpu();
    footprint.layout.state_pages = maybe(20);
    footprint.has_encoder = i % 5 == 0;
    const MemoryRequest request = {.budget_bytes = budget(),
                                   .device_budget_bytes = budget(),
                                   .max_seq_length = maybe(9000),
                                   .max_batch_size = maybe(8),
                                   .max_batch_tokens = maybe(1000),
                                   .kv_pages = maybe(500),
                                   .expert_slots = maybe(300)};
    const absl::StatusOr<MemoryPlan> plan = PlanMemory(footprint, request);
    if (!plan.ok()) continue;
    ++planned;
    ASSERT_LE(HostUsage(footprint, *plan).total(), request.budget_bytes);
    ASSERT_LE(DeviceUsage(footprint, *plan).total(),
              request.device_budget_bytes);
    const int source = footprint.has_encoder ? plan->max_seq_length : 0;
    ASSERT_LE(source, plan->max_batch_tokens);
    ASSERT_LE(CeilDiv(plan->max_seq_length, kPageTokens) +
                  CeilDiv(source, kPageTokens) +
                  2 * footprint.layout.state_pages,
              plan->kv_pages);
    ASSERT_GE(plan->expert_slots, 1);
    ASSERT_GE(plan->host_slots, 1);
    ASSERT_TRUE(kept(request.max_seq_length, plan->max_seq_length) &&
                kept(request.max_batch_tokens, plan->max_batch_tokens) &&
                kept(request.kv_pages, plan->kv_pages) &&
                kept(request.expert_slots, plan->expert_slots));
  }
  EXPECT_GT(planned, 1000);
}

}  // namespace
}  // namespace amoeba
