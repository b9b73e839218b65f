#include "worker/drafts/draft_runner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "kernels/cpu/backend.h"
#include "worker/drafts/draft_model.h"
#include "worker/testing/solo_runner.h"
#include "worker/testing/tiny_model.h"

namespace amoeba {
namespace {

using Tokens = std::vector<int32_t>;

constexpr int kPrompt = 20;
constexpr int kLength = 120;

// A model is its own drafter, so each draft must be its greedy continuation.
class DraftRunnerTest : public testing::TestWithParam<TinyModel::Kind> {
 protected:
  DraftRunnerTest() {
    spec_.logit_scale = 1000;  // So sure of itself that no draft ends early.
    main_ = SoloRunner::Create(
                spec_,
                {.max_seq_length = 256,
                 .max_batch_tokens = 256,
                 .kv_pages = SoloRunner::PagesEach(spec_, 256),
                 .expert_slots = 20,
                 .reader_threads = 1},
                MakeCpuBackend(CpuInstructionSets().front(), 2).value())
                .value();
  }

  std::unique_ptr<DraftRunner> MakeDrafter(int context) {
    const MemoryPlan plan =
        PlanDrafter(StepRunner::Measure(spec_, main_.backend()),
                    {.budget_bytes = 1 << 30, .max_seq_length = context});
    return DraftRunner::Create(spec_, plan,
                               WeightReader::Open(spec_, {}).value(),
                               main_.backend(), main_.runner())
        .value();
  }

  Tokens Continue(Tokens tokens, int length) {
    for (int first = 0; std::ssize(tokens) < length;) {
      const auto end = static_cast<int>(tokens.size());
      SequenceChunk chunk = main_.Chunk(tokens, std::exchange(first, end), end);
      chunk.sampling.temperature = 0;
      tokens.push_back(main_.Sample({chunk}).value().back().token);
    }
    return tokens;
  }

  Tokens RandomPrompt() {
    Tokens prompt(kPrompt);
    for (int32_t& token : prompt) token = static_cast<int32_t>(random_() % 100);
    return prompt;
  }

  // Tells of a step in which `right` guesses after `text[position]` were
  // followed by a wrong one.
  static Tokens Step(DraftRunner& drafter, const Tokens& text, int position,
                     int right, const DraftOrder& order) {
    const auto first = text.begin() + position;
    SequenceChunk chunk = {.first_position = position,
                           .tokens = {first, first + right + 2},
                           .draft_order = order};
    chunk.tokens.back() = (chunk.tokens.back() + 1) % 100;
    StepResult result;
    for (int row = 0; row < right + 2; ++row) {
      chunk.logit_rows.push_back({row});
      result.samples.push_back({first[row + 1]});
    }
    EXPECT_TRUE(
        drafter
            .Run(
                {.chunks = {chunk}}, [] { return absl::OkStatus(); }, result)
            .ok());
    Tokens drafted;
    for (const ModelDraft& draft : result.drafts) {
      EXPECT_EQ(draft.sequence, order.sequence);
      for (const DraftedToken& each : draft.tokens)
        drafted.push_back(each.token);
    }
    return drafted;
  }

  TinyModel model_{{.kind = GetParam()}};
  ModelSpec spec_ = model_.spec();
  SoloRunner main_;
  std::mt19937 random_{1};
};

TEST_P(DraftRunnerTest, FollowsSeveralSequencesThroughWrongGuessesAndPauses) {
  const auto drafter = MakeDrafter(256);
  std::vector<Tokens> texts(kDrafterLanes);
  for (Tokens& text : texts) text = Continue(RandomPrompt(), kLength);
  std::vector<int> positions(kDrafterLanes, kPrompt);
  while (std::ranges::max(positions) < kLength - 12) {
    const auto id = static_cast<int>(random_() % kDrafterLanes);
    const Tokens& text = texts[id];
    DraftOrder order = {.sequence = id,
                        .most_tokens = static_cast<int32_t>(random_() % 5)};
    if (positions[id] == kPrompt)
      order.lead.assign(text.begin(), text.begin() + kPrompt);
    const auto right = static_cast<int>(random_() % 3);
    const Tokens drafted = Step(*drafter, text, positions[id], right, order);
    positions[id] += right + 1;
    const auto next = text.begin() + positions[id] + 1;
    ASSERT_EQ(drafted, Tokens(next, next + order.most_tokens));
  }
}

TEST_P(DraftRunnerTest, StartsAnewAfterAGapAndKeepsTheLaterHalfOfAFullLane) {
  const auto drafter = MakeDrafter(32);
  const Tokens text = Continue(RandomPrompt(), kLength);
  const auto expected = [&](int first, int end) {
    const Tokens whole =
        Continue({text.begin() + first, text.begin() + end}, end - first + 3);
    return Tokens(whole.end() - 3, whole.end());
  };
  EXPECT_EQ(Step(*drafter, text, 60, 0,
                 {.lead = {text.begin(), text.begin() + 60}, .most_tokens = 3}),
            expected(46, 62));
  EXPECT_EQ(Step(*drafter, text, 61, 1, {.most_tokens = 3}), expected(46, 64));
  // The same step again, as after it was dropped.
  EXPECT_EQ(Step(*drafter, text, 61, 1, {.most_tokens = 3}), expected(61, 64));
}

INSTANTIATE_TEST_SUITE_P(Kinds, DraftRunnerTest,
                         testing::Values(TinyModel::Kind::kPlain,
                                         TinyModel::Kind::kHybrid));

}  // namespace
}  // namespace amoeba
