#include "model/memory_plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string>

#include "base/tensor.h"

namespace amoeba {
namespace {

using ::testing::HasSubstr;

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

TEST(MemoryPlan, GivesMostOfATightBudgetToExperts) {
  const MemoryPlan plan =
      PlanMemory(Example(), {.budget_bytes = 1024 * kMiB}).value();
  EXPECT_GT(plan.expert_slots, 110);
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

TEST(MemoryPlan, AnyPlanFitsItsBudgetAndKeepsTheRequest) {
  std::mt19937 random(5);
  const auto maybe = [&](int most) {
    return random() % 2 == 0 ? 0 : static_cast<int>(1 + random() % most);
  };
  const auto kept = [](int asked, int got) {
    return asked == 0 || asked == got;
  };
  int planned = 0;
  for (int i = 0; i < 5000; ++i) {
    const MemoryRequest request = {
        .budget_bytes =
            static_cast<int64_t>(random()) << random() % 3 >> random() % 4,
        .max_seq_length = maybe(9000),
        .max_batch_size = maybe(8),
        .max_batch_tokens = maybe(1000),
        .kv_pages = maybe(500),
        .expert_slots = maybe(300)};
    const absl::StatusOr<MemoryPlan> plan = PlanMemory(Example(), request);
    if (!plan.ok()) continue;
    ++planned;
    ASSERT_LE(PlannedBytes(Example(), *plan), request.budget_bytes);
    ASSERT_LE(plan->max_seq_length, plan->kv_pages * kPageTokens);
    ASSERT_GE(plan->expert_slots, 1);
    ASSERT_TRUE(kept(request.max_seq_length, plan->max_seq_length) &&
                kept(request.max_batch_tokens, plan->max_batch_tokens) &&
                kept(request.kv_pages, plan->kv_pages) &&
                kept(request.expert_slots, plan->expert_slots));
  }
  EXPECT_GT(planned, 1000);
}

}  // namespace
}  // namespace amoeba
