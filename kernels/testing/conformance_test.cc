#include "kernels/testing/conformance.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/reference/backend.h"
#include "kernels/testing/test_device.h"

namespace amoeba {
namespace {

using Values = std::vector<float>;

// Single-precision sums of up to a thousand terms, in another order.
constexpr float kRounding = 1e-5f;

// Runs `op` on the back end, with one thread and with three, and on the
// reference. `tolerance` is a share of the largest result.
void ExpectConforms(const BackendUnderTest& backend, float tolerance,
                    const std::function<Values(TestDevice&)>& op) {
  TestDevice reference(MakeReferenceBackend());
  TestDevice single(backend.make(1));
  TestDevice threaded(backend.make(3));
  const Values expected = op(reference);
  const Values actual = op(single);
  ASSERT_EQ(actual.size(), expected.size());
  float largest = 0;
  for (const float value : expected)
    largest = std::max(largest, std::abs(value));
  ASSERT_GT(largest, 0);
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_NEAR(actual[i], expected[i], tolerance * largest) << "at " << i;
  }
  EXPECT_TRUE(op(threaded) == actual) << "the thread count changed the bits";
}

// Three blocks, or for plain floats a count that no vector divides.
int SomeCols(const BlockFormat& format) {
  return format.values == 1 ? 77 : 3 * format.values;
}

Values Multiply(TestDevice& device, const Matrix& weights, Tensor<float> x) {
  const Tensor<float> out = device.Blank(x.rows, weights.shape.rows);
  device.stream().MatMul(x, std::array{Projection{weights, out}});
  return device.Get(out);
}

TEST_P(Conformance, EmbedDecodesEveryTypeExactly) {
  for (const BlockFormat& format : kBlockFormats) {
    SCOPED_TRACE(format.name);
    ExpectConforms(GetParam(), 0, [&](TestDevice& device) {
      const Matrix table =
          device.RandomMatrix({format.type, 45, SomeCols(format)});
      const Tensor<float> out = device.Blank(5, table.shape.cols);
      device.stream().Embed(table, std::array{0, 44, 17, 31, 32}, 3, out);
      return device.Get(out);
    });
  }
}

TEST_P(Conformance, MatMulMatchesForEveryType) {
  for (const BlockFormat& format : kBlockFormats) {
    SCOPED_TRACE(format.name);
    ExpectConforms(GetParam(), kRounding, [&](TestDevice& device) {
      const Matrix weights =
          device.RandomMatrix({format.type, 75, SomeCols(format)});
      return Multiply(device, weights, device.Random(70, weights.shape.cols));
    });
  }
}

TEST_P(Conformance, MatMulGivesARowTheSameBitsInAnyBatch) {
  for (const BlockFormat& format : kBlockFormats) {
    TestDevice device(GetParam().make(2));
    const Matrix weights =
        device.RandomMatrix({format.type, 40, SomeCols(format)});
    const Tensor<float> x = device.Random(150, weights.shape.cols);
    const Values all = Multiply(device, weights, x);
    for (const int rows : {1, 2, 3, 4, 5, 6, 7, 11, 64, 65}) {
      const Values some = Multiply(device, weights, x.Rows(rows, rows));
      EXPECT_TRUE(std::equal(some.begin(), some.end(), &all[some.size()]))
          << format.name << " with " << rows << " rows";
    }
  }
}

TEST_P(Conformance, MatMulSurvivesTheLargestQuantsAndAZeroRow) {
  for (const BlockFormat& format : kBlockFormats) {
    if (format.values == 1) continue;
    for (const int fill : {0xFF, 0x80, 0x7F, 0x01}) {
      SCOPED_TRACE(testing::Message() << format.name << " of " << fill);
      const MatrixShape shape = {format.type, 1, format.values};
      std::vector bytes(format.bytes, static_cast<std::byte>(fill));
      // Sets the factors to about one.
      const bool last = format.type == WeightType::kQ6_K;
      bytes[last ? format.bytes - 1 : 1] = std::byte{0x3C};
      bytes[3] = std::byte{0x38};
      if (last) bytes[192] = std::byte{0x7F};
      if (format.values == 256) bytes[4] = std::byte{0x3F};
      Values x(size_t{3} * shape.cols, 0.0f);
      std::fill_n(x.begin(), shape.cols, 1.0f);
      std::fill_n(x.rbegin(), shape.cols, -1.0f);
      ExpectConforms(GetParam(), kRounding, [&](TestDevice& device) {
        return Multiply(device, device.Pack(shape, bytes),
                        device.Put(x, shape.cols));
      });
    }
  }
}

TEST_P(Conformance, MatMulAppliesMatricesOfMixedTypesToOneInput) {
  ExpectConforms(GetParam(), kRounding, [](TestDevice& device) {
    const Tensor<float> out = device.Blank(4 * 5, 33);
    std::vector<Projection> projections;
    for (int i = 0;
         const WeightType type : {WeightType::kQ4_K, WeightType::kQ8_0,
                                  WeightType::kBF16, WeightType::kQ6_K}) {
      projections.push_back(
          {device.RandomMatrix({type, 33, 256}), out.Rows(5 * i++, 5)});
    }
    device.stream().MatMul(device.Random(5, 256), projections);
    return device.Get(out);
  });
}

// Three experts with 1, 9 and 70 rows. With `waves`, each runs by itself.
Values RunThreeExperts(TestDevice& device, WeightType type, int width,
                       bool waves) {
  const int hidden = 256;
  std::vector<int32_t> in_rows(80);
  std::vector<int32_t> out_rows(80);
  for (int i = 0; i < 80; ++i) {
    in_rows[i] = i * 3 % 71;
    out_rows[i] = i * 7 % 80;
  }
  std::vector<ExpertGroup> groups;
  for (int first = 0; const int rows : {1, 9, 70}) {
    groups.push_back({{device.RandomMatrix({type, width, hidden}),
                       device.RandomMatrix({type, width, hidden}),
                       device.RandomMatrix({type, hidden, width})},
                      std::span(in_rows).subspan(first, rows),
                      std::span(out_rows).subspan(first, rows)});
    first += rows;
  }
  const Tensor<float> x = device.Random(71, hidden);
  const Tensor<float> out = device.Blank(80, hidden);
  const size_t wave = waves ? 1 : groups.size();
  for (size_t i = 0; i < groups.size(); i += wave) {
    device.stream().RunExperts(x, std::span(groups).subspan(i, wave), out);
  }
  return device.Get(out);
}

TEST_P(Conformance, ExpertsMatchForFloatAndQuantisedWeights) {
  ExpectConforms(GetParam(), kRounding, [](TestDevice& device) {
    return RunThreeExperts(device, WeightType::kBF16, 50, false);
  });
  for (const WeightType type : {WeightType::kQ8_0, WeightType::kQ4_K}) {
    // A last-bit difference can round an inner value to the next of its 127
    // steps, which moves an output by a step times one weight.
    ExpectConforms(GetParam(), 1.0f / 127, [&](TestDevice& device) {
      return RunThreeExperts(device, type, 256, false);
    });
  }
}

TEST_P(Conformance, ExpertsGiveTheSameBitsInWaves) {
  TestDevice together(GetParam().make(2));
  TestDevice apart(GetParam().make(2));
  EXPECT_TRUE(RunThreeExperts(together, WeightType::kQ6_K, 256, false) ==
              RunThreeExperts(apart, WeightType::kQ6_K, 256, true));
}

struct AttentionCase {
  int heads;
  int kv_heads;
  int head_dim;
  int window;
};

constexpr auto kAttentionCases = std::to_array<AttentionCase>({
    {4, 4, 64, 0},
    {8, 2, 128, 0},
    {7, 1, 24, 0},
    {6, 2, 8, 37},
    {2, 1, 80, 1},
});

// Two sequences of 110 positions in interleaved pages, `chunk` rows at a time.
Values AttendInChunks(TestDevice& device, const AttentionCase& test,
                      int chunk) {
  constexpr int kLength = 110;
  constexpr std::array<std::array<int32_t, 4>, 2> kPages = {
      {{5, 0, 7, 2}, {1, 6, 3, 4}}};
  const KvPages kv = device.BlankPages(8, test.kv_heads, test.head_dim);
  const int width = test.heads * test.head_dim;
  const int kv_width = test.kv_heads * test.head_dim;
  const std::array all = {device.Random(2 * kLength, width),
                          device.Random(2 * kLength, kv_width),
                          device.Random(2 * kLength, kv_width)};
  std::array<Values, 2> results;
  for (int first = 0; first < kLength; first += chunk) {
    const int rows = std::min(chunk, kLength - first);
    const std::array batch = {SequenceRows{0, rows, first, kPages[0]},
                              SequenceRows{rows, rows, first, kPages[1]}};
    std::vector<int32_t> picks(size_t{2} * rows);
    std::iota(picks.begin(), picks.begin() + rows, first);
    std::iota(picks.begin() + rows, picks.end(), kLength + first);
    const auto pick = [&](Tensor<float> from) {
      const Tensor<float> to = device.Blank(2 * rows, from.cols);
      device.stream().GatherRows(from, picks, to);
      return to;
    };
    const Tensor<float> out = device.Blank(2 * rows, width);
    device.stream().StoreKv(pick(all[1]), pick(all[2]), batch, kv);
    device.stream().Attend({0.3f, test.window}, pick(all[0]), batch, kv, out);
    for (int i = 0; i < 2; ++i) {
      std::ranges::copy(device.Get(out.Rows(i * rows, rows)),
                        std::back_inserter(results[i]));
    }
  }
  std::ranges::copy(results[1], std::back_inserter(results[0]));
  return results[0];
}

TEST_P(Conformance, AttentionMatchesOverScatteredPages) {
  for (const AttentionCase& test : kAttentionCases) {
    SCOPED_TRACE(test.head_dim);
    ExpectConforms(GetParam(), kRounding, [&](TestDevice& device) {
      return AttendInChunks(device, test, 70);
    });
  }
}

TEST_P(Conformance, AttentionGivesTheSameBitsForAnyChunking) {
  for (const AttentionCase& test : kAttentionCases) {
    TestDevice whole(GetParam().make(2));
    const Values expected = AttendInChunks(whole, test, 110);
    for (const int chunk : {1, 13, 32}) {
      TestDevice chunked(GetParam().make(2));
      EXPECT_TRUE(AttendInChunks(chunked, test, chunk) == expected)
          << "head_dim " << test.head_dim << ", chunks of " << chunk;
    }
  }
}

TEST_P(Conformance, RmsNormMatchesInPlace) {
  ExpectConforms(GetParam(), kRounding, [](TestDevice& device) {
    const Tensor<float> x = device.Random(200, 101);
    device.stream().RmsNorm(x, device.Random(1, 101).data, 0.1f, x);
    return device.Get(x);
  });
}

TEST_P(Conformance, RopeMatchesForBothPairings) {
  for (const bool adjacent : {false, true}) {
    ExpectConforms(GetParam(), kRounding, [&](TestDevice& device) {
      const Tensor<float> x = device.Random(3 * 5, 8);
      const std::array batch = {SequenceRows{0, 2, 9000},
                                SequenceRows{2, 3, 0}};
      device.stream().Rope(
          {8, std::array{1.f, .3f, .01f, 1e-4f}, adjacent, 1.2f}, batch,
          x.As(5, 16), x.Rows(10, 5));
      return device.Get(x);
    });
  }
}

TEST_P(Conformance, RoutePicksTheLargestWithTiesToTheLowerId) {
  TestDevice device(GetParam().make(1));
  const float ln2 = std::log(2.0f);
  const Tensor<float> logits = device.Put(Values{0, ln2, 0, 2 * ln2, ln2}, 5);
  const Tensor<int32_t> experts = device.Blank<int32_t>(1, 2);
  const Tensor<float> weights = device.Blank(1, 2);
  for (const bool normalize : {false, true}) {
    device.stream().Route(logits, normalize, experts, weights);
    EXPECT_EQ(device.Get(experts), (std::vector{3, 1}));
    const float total = normalize ? 6 : 10;
    EXPECT_FLOAT_EQ(device.Get(weights)[0], 4 / total);
    EXPECT_FLOAT_EQ(device.Get(weights)[1], 2 / total);
  }
}

TEST_P(Conformance, RouteGivesValidExpertsForNans) {
  TestDevice device(GetParam().make(1));
  const Tensor<int32_t> experts = device.Blank<int32_t>(1, 3);
  device.stream().Route(device.Blank(1, 6), true, experts, device.Blank(1, 3));
  EXPECT_EQ(device.Get(experts), (std::vector{0, 1, 2}));
}

TEST_P(Conformance, CombineAndAddScaledMatch) {
  ExpectConforms(GetParam(), kRounding, [](TestDevice& device) {
    const Tensor<float> x = device.Random(2, 37);
    const Tensor<float> parts = device.Random(6, 37);
    device.stream().Combine(parts, std::array{4, 0, 2, 5, 1, 3},
                            device.Random(2, 3), 0.25f, x);
    device.stream().AddScaled(parts.Rows(1, 2), 0.5f, x);
    return device.Get(x);
  });
}

}  // namespace
}  // namespace amoeba
