#include "worker/layers/capacity.h"

#include <cmath>
#include <map>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "worker/layers/dispatch.h"

namespace amoeba {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

FfnSpec ThreeExperts(int experts_per_token, const CapacitySpec& capacity) {
  return {.experts = std::vector<ExpertSpec>(3),
          .experts_per_token = experts_per_token,
          .routing = {.normalize = experts_per_token > 1, .scale = 2},
          .capacity = capacity};
}

TEST(ApplyCapacity, ServesFirstChoicesBeforeSecondOnes) {
  for (const bool before : {false, true}) {
    std::vector<int32_t> ids = {0, 1, 1, 2, 0, 2};
    std::vector<float> weights = {1.5, 0.5, 1.25, 0.75, 1, 1};
    ApplyCapacity(
        ThreeExperts(2, {.tokens = 1, .normalize_before_skipping = before}),
        std::vector<float>(9), ids, weights);
    EXPECT_THAT(ids, ElementsAre(0, kNoExpert, 1, 2, kNoExpert, kNoExpert));
    EXPECT_THAT(weights, ElementsAre(before ? 1.5 : 2, 0, 1.25, 0.75, 0, 0));
  }
}

TEST(ApplyCapacity, RanksByScoreRatherThanLogitAndThenByPosition) {
  const std::vector<float> logits = {NAN, 0, 0, 9, 8, 8, 3, 0, 0, 3, 0, 0};
  std::vector<int32_t> ids(4);
  std::vector<float> weights(4, 0.5);
  ApplyCapacity(ThreeExperts(1, {.tokens = 1, .by_score = true}), logits, ids,
                weights);
  EXPECT_THAT(ids, ElementsAre(kNoExpert, kNoExpert, 0, kNoExpert));
  EXPECT_EQ(weights[2], 0.5);
}

TEST(ApplyCapacity, RoundsAShareOfTheTextUp) {
  for (const auto& [tokens, room] :
       std::map<size_t, size_t>{{10, 1}, {11, 2}}) {
    std::vector<int32_t> ids(tokens);
    std::vector<float> weights(tokens);
    ApplyCapacity(ThreeExperts(1, {.fraction = 0.1}),
                  std::vector<float>(3 * tokens), ids, weights);
    EXPECT_THAT(std::span(ids).first(room), Each(0));
    EXPECT_THAT(std::span(ids).subspan(room), Each(kNoExpert));
  }
}

}  // namespace
}  // namespace amoeba
