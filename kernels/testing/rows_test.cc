// Conformance of the ops on single rows.

#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "base/token_mask.h"
#include "kernels/testing/conformance.h"

namespace amoeba {
namespace {

TEST_P(Conformance, RmsNormMatchesInPlace) {
  ExpectConforms(GetParam(), kRounding, [](TestDevice& device) {
    const Tensor<float> x = device.Random(200, 101);
    device.stream().RmsNorm(x, device.Random(1, 101).data, 0.1f, x);
    return device.Get(x);
  });
}

TEST_P(Conformance, LayerNormMatchesInPlace) {
  ExpectConforms(GetParam(), kRounding, [](TestDevice& device) {
    const Tensor<float> x = device.Random(9, 301);
    const Tensor<float> tables = device.Random(2, 301);
    device.stream().LayerNorm(x, tables.Row(0), tables.Row(1), 0.1f, x);
    return device.Get(x);
  });
}

TEST_P(Conformance, RopeTurnsOnlyItsPartOfEachHead) {
  TestDevice device(GetParam().make(1));
  // A quarter turn for the first pair, and a half turn for the second.
  const Tensor<float> turns = device.Put(Values{0, -1, 1, 0}, 4);
  for (const bool adjacent : {false, true}) {
    const Tensor<float> queries =
        device.Put(Values{1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5, 6}, 12);
    const Tensor<float> keys = device.Put(Values{1, 2, 3, 4, 5, 6}, 6);
    device.stream().Rope({6, 1, adjacent}, turns, queries, keys);
    const Values head =
        adjacent ? Values{1, -3, 2, -4, -5, 6} : Values{1, -4, -3, 2, -5, 6};
    EXPECT_EQ(device.Get(keys), head);
    EXPECT_EQ(device.Get(queries.WithCols(6).Rows(1, 1)), head);
  }
}

TEST_P(Conformance, RopeMatchesOverManyRows) {
  ExpectConforms(GetParam(), kRounding, [](TestDevice& device) {
    const Tensor<float> x = device.Random(3 * 5, 80);
    device.stream().Rope({80}, device.Random(5, 80), x.As(5, 160),
                         x.Rows(10, 5));
    return device.Get(x);
  });
}

TEST_P(Conformance, CopyColumnsAndGateMatch) {
  ExpectConforms(GetParam(), kRounding, [](TestDevice& device) {
    const Tensor<float> x = device.Random(7, 45);
    device.stream().CopyColumns(device.Random(7, 50), 9, x, 3, 37);
    device.stream().Gate(GateKind::kSilu, device.Random(7, 45), x);
    device.stream().Gate(GateKind::kSigmoid, device.Random(7, 45), x);
    device.stream().Gate(GateKind::kSigmoid, device.Random(7, 1), x);
    return device.Get(x);
  });
}

TEST_P(Conformance, RoutePicksTheLargestWithTiesToTheLowerId) {
  TestDevice device(GetParam().make(1));
  const float ln2 = std::log(2.0f);
  const Tensor<float> logits = device.Put(Values{0, ln2, 0, 2 * ln2, ln2}, 5);
  const Tensor<int32_t> experts = device.Blank<int32_t>(1, 2);
  const Tensor<float> weights = device.Blank(1, 2);
  for (const bool normalize : {false, true}) {
    device.stream().Route(
        logits, {{.normalize = normalize}, nullptr, experts, weights});
    EXPECT_EQ(device.Get(experts), (std::vector{3, 1}));
    const float total = normalize ? 6 : 10;
    EXPECT_FLOAT_EQ(device.Get(weights)[0], 4 / total);
    EXPECT_FLOAT_EQ(device.Get(weights)[1], 2 / total);
  }
}

TEST_P(Conformance, RouteKeepsToTheBestGroupsAndWeighsWithoutTheBias) {
  TestDevice device(GetParam().make(1));
  const float ln3 = std::log(3.0f);
  // Scores of a half, but for 3/4 and 1/4 in the last group. Every merit is
  // negative, so a group that was masked with zeros would win.
  const Tensor<float> logits =
      device.Put(Values{0, 0, 0, 0, 0, 0, ln3, -ln3}, 8);
  const float* bias =
      device.Put(Values{-1, -9, -3, -3, -8, -8, -4, -2}, 8).data;
  const Tensor<int32_t> experts = device.Blank<int32_t>(1, 2);
  const Tensor<float> weights = device.Blank(1, 2);
  device.stream().Route(logits, {{.sigmoid = true,
                                  .scale = 2.5f,
                                  .groups = 4,
                                  .chosen_groups = 2,
                                  .groups_by_best_two = true},
                                 bias,
                                 experts,
                                 weights});
  EXPECT_EQ(device.Get(experts), (std::vector{7, 2}));
  EXPECT_FLOAT_EQ(device.Get(weights)[0], 2.5f / 3);
  EXPECT_FLOAT_EQ(device.Get(weights)[1], 2.5f * 2 / 3);
}

TEST_P(Conformance, RouteMatchesForManyExperts) {
  for (const RoutingRule& rule :
       {RoutingRule{},
        RoutingRule{
            .normalize = false, .scale = 3, .groups = 8, .chosen_groups = 3},
        RoutingRule{.sigmoid = true,
                    .groups = 4,
                    .chosen_groups = 2,
                    .groups_by_best_two = true},
        RoutingRule{.sigmoid = true, .root_softplus = true},
        RoutingRule{.normalize = false, .mixer_margin = 0.2f}}) {
    ExpectConforms(GetParam(), kRounding, [&](TestDevice& device) {
      const Tensor<int32_t> experts = device.Blank<int32_t>(6, 8);
      const Tensor<float> weights = device.Blank(6, 8);
      const float* bias = rule.sigmoid ? device.Random(1, 264).data : nullptr;
      device.stream().Route(device.Random(6, 264),
                            {rule, bias, experts, weights});
      Values results = device.Get(weights);
      for (const int32_t id : device.Get(experts))
        results.push_back(static_cast<float>(id) / 264);
      return results;
    });
  }
}

TEST_P(Conformance, RouteTakesGivenExpertsAndScalesTheirWeights) {
  TestDevice device(GetParam().make(1));
  const Tensor<int32_t> experts = device.Blank<int32_t>(2, 2);
  const Tensor<float> weights = device.Blank(2, 2);
  device.stream().Route(
      device.Put(Values(8), 4),
      {.rule = {.sigmoid = true},
       .experts = experts,
       .weights = weights,
       .expert_scales = device.Put(Values{1, 2, 3, 4}, 4).data,
       .given = device.Put(Values{3, 1, 0, 4}, 2).data});
  EXPECT_EQ(device.Get(experts.Rows(0, 1)), (std::vector{3, 1}));
  EXPECT_EQ(device.Get(weights.Rows(0, 1)), (Values{2, 1}));
  EXPECT_LT(device.Get(experts)[3], 4);
  EXPECT_TRUE(std::isnan(device.Get(weights)[3]));
}

TEST_P(Conformance, FillCapAndAPlainGateMatch) {
  ExpectConforms(GetParam(), kRounding, [](TestDevice& device) {
    const Tensor<float> x = device.Random(3, 37);
    device.stream().Fill(0.25f, x.Rows(1, 1));
    device.stream().Cap(0.7f, x);
    device.stream().Gate(GateKind::kPlain, device.Random(1, 37), x);
    return device.Get(x);
  });
}

TEST_P(Conformance, ResidualStreamsMatch) {
  for (const int count : {2, 4}) {
    ExpectConforms(GetParam(), kRounding, [&](TestDevice& device) {
      const int logits = count * (count + 2);
      const StreamMix mix = {device.Random(3, logits),
                             device.Random(1, 3).data,
                             device.Random(1, logits).data,
                             1e-6f,
                             20,
                             count,
                             device.Random(3, count * 37)};
      const Tensor<float> read = device.Blank(3, 37);
      device.stream().ReadStreams(mix, read);
      device.stream().WriteStreams(mix, read);
      return device.Get(mix.streams);
    });
  }
}

TEST_P(Conformance, RouteGivesValidExpertsForNans) {
  TestDevice device(GetParam().make(1));
  const Tensor<int32_t> experts = device.Blank<int32_t>(1, 3);
  device.stream().Route(device.Blank(1, 6),
                        {{}, nullptr, experts, device.Blank(1, 3)});
  EXPECT_EQ(device.Get(experts), (std::vector{0, 1, 2}));
}

TEST_P(Conformance, RouteKeepsTheNanOfAnExpertThatItDoesNotChoose) {
  TestDevice device(GetParam().make(1));
  const Tensor<float> weights = device.Put(Values(2), 2);
  device.stream().Route(
      device.Put(Values{3, 2, 1, NAN}, 4),
      {{.normalize = true}, nullptr, device.Blank<int32_t>(1, 2), weights});
  EXPECT_TRUE(std::isnan(device.Get(weights)[0]));
}

TEST_P(Conformance, CombineAndAddScaledMatch) {
  ExpectConforms(GetParam(), kRounding, [](TestDevice& device) {
    const Tensor<float> x = device.Random(2, 37);
    const Tensor<float> parts = device.Random(6, 37);
    device.stream().Combine(parts, std::array{4, 0, 2, 5, -1, 3},
                            device.Random(2, 3), 0.25f, x);
    device.stream().AddScaled(parts.Rows(1, 2), 0.5f, x);
    return device.Get(x);
  });
}

// Tokens are given as shares of the vocabulary.
Values SampleRows(TestDevice& device, Tensor<float> logits,
                  std::span<const SampleRequest> requests) {
  const Tensor<SampleResult> results =
      device.Blank<SampleResult>(logits.rows, 1);
  device.stream().Sample(logits, 2, requests, results);
  Values values;
  const auto add = [&](int32_t token, float logprob) {
    values.insert(
        values.end(),
        {static_cast<float>(token) / static_cast<float>(logits.cols), logprob});
  };
  for (const SampleResult& result : device.Get(results)) {
    add(result.token, result.logprob);
    for (int i = 0; i < SampleResult::kMaxTop; ++i)
      add(result.top_tokens[i], result.top_logprobs[i]);
  }
  return values;
}

TEST_P(Conformance, SampleMatchesForEveryFilter) {
  const std::array edits = {LogitEdit{17, 1, 30}, LogitEdit{4002, 1.5f, 31},
                            LogitEdit{3, 2, -1}};
  const std::array<SampleRequest, 9> requests = {{
      {.temperature = 0},
      {.uniform = 0.37, .logprobs = 20},
      {.temperature = 0.7f, .top_k = 40, .uniform = 0.81, .logprobs = 0},
      {.top_p = 0.9f, .uniform = 0.12},
      {.temperature = 2, .min_p = 0.2f, .uniform = 0.55},
      {.top_k = 500, .top_p = 0.5f, .min_p = 0.01f, .uniform = 0.999},
      {.top_p = 1e-9f, .uniform = 0.5},
      {.edits = edits, .uniform = 0.6, .logprobs = 3},
      {.forced_token = 77, .logprobs = 1},
  }};
  ExpectConforms(GetParam(), 1e-6f, [&](TestDevice& device) {
    return SampleRows(device, device.Random(9, 4003), requests);
  });
}

TEST_P(Conformance, SamplePicksAmongTheAllowedAsIfThereWereNoOthers) {
  constexpr int kVocabulary = 4003;
  const std::array<int32_t, 6> allowed = {0, 7, 8, 1234, 3999, 4002};
  std::vector<uint8_t> mask(TokenMaskBytes(kVocabulary));
  // The others are so much likelier that any mass left to them would win.
  Values row(kVocabulary, 1e4f);
  Values few;
  for (const int32_t id : allowed) {
    mask[id / 8] |= 1 << id % 8;
    row[id] = few.emplace_back(static_cast<float>(id % 5) / 2);
  }
  TestDevice device(GetParam().make(1));
  const auto pick = [&](const Values& logits, const SampleRequest& request) {
    const Tensor<SampleResult> result = device.Blank<SampleResult>(1, 1);
    device.stream().Sample(device.Put(logits, static_cast<int>(logits.size())),
                           1, {&request, 1}, result);
    return device.Get(result).front();
  };
  for (SampleRequest request : std::vector<SampleRequest>{{.temperature = 0},
                                                          {},
                                                          {.temperature = 1e6f},
                                                          {.top_k = 3},
                                                          {.top_k = 40},
                                                          {.top_p = 0.7f},
                                                          {.min_p = 0.5f}}) {
    for (const double uniform : {0.0, 0.3, 0.6, 0.9999999}) {
      request.uniform = uniform;
      request.logprobs = 1;
      request.mask = {};
      const int32_t expected = allowed[pick(few, request).token];
      request.mask = mask;
      const SampleResult result = pick(row, request);
      EXPECT_EQ(result.token, expected);
      EXPECT_EQ(result.top_tokens[0], 1);  // The model's own.
    }
  }
}

TEST_P(Conformance, SampleBreaksTiesByIdAndReportsLogitsThatAreNotFinite) {
  TestDevice device(GetParam().make(1));
  const float infinity = std::numeric_limits<float>::infinity();
  const Tensor<float> logits =
      device.Put(Values{1, 3, 3, 3, 1, 3, 3, 3, 1, 2, infinity, 0}, 4);
  const Tensor<SampleResult> results = device.Blank<SampleResult>(3, 1);
  device.stream().Sample(
      logits, 1,
      std::array<SampleRequest, 3>{
          {{.temperature = 0}, {.top_k = 2, .uniform = 0.99}, {}}},
      results);
  const std::vector<SampleResult> found = device.Get(results);
  EXPECT_EQ(found[0].token, 1);
  EXPECT_EQ(found[1].token, 2);
  EXPECT_EQ(found[2].token, SampleRequest::kNone);
}

}  // namespace
}  // namespace amoeba
