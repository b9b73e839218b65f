#include "worker/sampler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <map>
#include <vector>

#include "kernels/reference/backend.h"

namespace amoeba {
namespace {

using ::testing::ElementsAre;
using ::testing::Key;

std::vector<float> LogitsOf(const std::vector<float>& probabilities) {
  std::vector<float> logits = probabilities;
  for (float& logit : logits) logit = std::log(logit) + 5;
  return logits;
}

SampledToken SampleOnce(const SequenceChunk& chunk, std::vector<float> logits,
                        const LogitRow& row = {}) {
  const auto size = static_cast<int>(logits.size());
  Sampler sampler(size);
  std::vector<LogitEdit> edits;
  const SampleRequest request = sampler.Request(chunk, row, edits);
  SampleResult result;
  const std::unique_ptr<Backend> backend = MakeReferenceBackend();
  backend->CreateStream({}).value()->Sample({logits.data(), 1, size}, 1,
                                            {&request, 1}, {&result, 1, 1});
  return sampler.Read(request, result);
}

constexpr int kDraws = 4000;

// How often each token comes up, over positions.
std::map<int32_t, double> Shares(const SamplingParams& params) {
  const std::vector<float> logits = LogitsOf({.1f, .4f, .05f, .3f, .15f});
  std::map<int32_t, double> shares;
  for (int position = 0; position < kDraws; ++position) {
    shares[SampleOnce({.first_position = position, .sampling = params}, logits)
               .token] += 1.0 / kDraws;
  }
  return shares;
}

// Four standard deviations of a share of one half: 4 * 0.5 / sqrt(kDraws).
constexpr double kNoise = 0.032;

TEST(Sampler, DrawsInProportion) {
  auto shares = Shares({.seed = 3});
  EXPECT_NEAR(shares[0], .1, kNoise);
  EXPECT_NEAR(shares[1], .4, kNoise);
  EXPECT_NEAR(shares[4], .15, kNoise);
  // Half the temperature squares the probabilities, which then sum to 0.285.
  EXPECT_NEAR(Shares({.temperature = .5f})[1], .16 / .285, kNoise);
}

TEST(Sampler, FiltersKeepTheLikeliestTokens) {
  EXPECT_THAT(Shares({.top_k = 3}), ElementsAre(Key(1), Key(3), Key(4)));
  EXPECT_THAT(Shares({.top_p = .69f}), ElementsAre(Key(1), Key(3)));
  EXPECT_THAT(Shares({.top_p = .71f}), ElementsAre(Key(1), Key(3), Key(4)));
  EXPECT_THAT(Shares({.top_p = 1e-9f}), ElementsAre(Key(1)));
  EXPECT_THAT(Shares({.min_p = .3f}), ElementsAre(Key(1), Key(3), Key(4)));
  EXPECT_THAT(Shares({.min_p = 1}), ElementsAre(Key(1)));
  // Top-p sees what top-k left: 0.4 of 0.7.
  EXPECT_THAT(Shares({.top_k = 2, .top_p = .55f}), ElementsAre(Key(1)));
  EXPECT_EQ(Shares({.top_k = 99}).size(), 5);
  EXPECT_THAT(Shares({.temperature = 1e-30f}), ElementsAre(Key(1)));
}

TEST(Sampler, DependsOnTheSeedAndThePositionAlone) {
  const std::vector<float> flat(1000, 0.0f);
  const auto draw = [&](uint64_t seed, int first, int row) {
    return SampleOnce({.first_position = first, .sampling = {.seed = seed}},
                      flat, {row})
        .token;
  };
  EXPECT_EQ(draw(1, 9, 0), draw(1, 2, 7));
  EXPECT_NE(draw(1, 9, 0), draw(1, 10, 0));
  EXPECT_NE(draw(1, 9, 0), draw(2, 9, 0));
}

TEST(Sampler, GreedyTiesGoToTheLowerId) {
  EXPECT_EQ(SampleOnce({.sampling = {.temperature = 0}}, {1, 3, 2, 3, 3}).token,
            1);
}

TEST(Sampler, PenaltiesTellThePromptFromTheOutput) {
  const auto pick = [](SamplingParams params, std::vector<float> logits) {
    params.temperature = 0;
    return SampleOnce({.sampling = params,
                       .history = {0, 1, 2, 2},
                       .prompt_length = 1},
                      std::move(logits))
        .token;
  };
  EXPECT_EQ(pick({.repetition_penalty = 2}, {4, 4, 4, 2.1f}), 3);
  EXPECT_EQ(pick({.repetition_penalty = 2}, {0, 0, 4, 1.9f}), 2);  // Only once.
  EXPECT_EQ(pick({.repetition_penalty = 2}, {-1, -1, -1, -1.9f}), 3);
  EXPECT_EQ(pick({.presence_penalty = 1}, {3.5f, 4, 4, 0}), 0);
  EXPECT_EQ(pick({.presence_penalty = 1}, {0, 4, 4.5f, 0}), 2);
  EXPECT_EQ(pick({.frequency_penalty = 1}, {0, 4, 4.5f, 0}), 1);
}

TEST(Sampler, ARowIsNotPenalisedForTheDraftAfterIt) {
  const SequenceChunk chunk = {
      .tokens = {0, 1, 2},
      .sampling = {.temperature = 0, .presence_penalty = 10},
      .history = {0, 1, 2}};
  for (int row = 0; row < 3; ++row) {
    EXPECT_EQ(SampleOnce(chunk, {4, 3, 2, 1}, {row}).token, row + 1);
  }
}

TEST(Sampler, ReportsTheModelsOwnLogprobs) {
  const SequenceChunk chunk = {
      .sampling = {.temperature = 0, .presence_penalty = 2, .logprobs = 2},
      .history = {1}};
  const std::vector<float> logits = LogitsOf({.1f, .4f, .05f, .3f, .15f});
  const SampledToken sample = SampleOnce(chunk, logits);
  EXPECT_EQ(sample.token, 3);
  EXPECT_NEAR(sample.logprob, std::log(.3), 1e-6);
  ASSERT_EQ(sample.top.size(), 2);
  EXPECT_EQ(sample.top[0].token, 1);
  EXPECT_NEAR(sample.top[0].logprob, std::log(.4), 1e-6);
  EXPECT_NEAR(SampleOnce({}, logits, {0, 2}).logprob, std::log(.05), 1e-6);
}

TEST(Sampler, BiasAddsToThePenalties) {
  SequenceChunk chunk = {.sampling = {.temperature = 0,
                                      .presence_penalty = 2,
                                      .logit_bias = {{0, -100}, {1, 1.5f}}},
                         .history = {1}};
  EXPECT_EQ(SampleOnce(chunk, {9, 3, 2.4f}).token, 1);
  EXPECT_EQ(SampleOnce(chunk, {9, 3, 2.6f}).token, 2);
}

TEST(Sampler, ReportsLogitsThatAreNotFinite) {
  using Limits = std::numeric_limits<float>;
  for (const float bad : {Limits::quiet_NaN(), Limits::infinity()}) {
    for (size_t place = 0; place < 6; ++place) {
      std::vector<float> logits(6, 1.0f);
      logits[place] = bad;
      EXPECT_EQ(SampleOnce({}, logits).token, SampledToken::kNotFinite);
    }
  }
}

}  // namespace
}  // namespace amoeba
