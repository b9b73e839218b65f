// Conformance of the ops that read weight matrices.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/narrow_rows.h"
#include "kernels/packing.h"
#include "kernels/random_weights.h"
#include "kernels/testing/conformance.h"

namespace amoeba {
namespace {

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
    for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 11, 15, 33, 64, 65}) {
      const Values some = Multiply(device, weights, x.Rows(rows, rows));
      EXPECT_TRUE(std::equal(some.begin(), some.end(), &all[some.size()]))
          << format.name << " with " << rows << " rows";
    }
  }
}

TEST_P(Conformance, MatMulSurvivesTheLargestQuantsAndAZeroRow) {
  for (const BlockFormat& format : kBlockFormats) {
    if (Int8BlockValues(format.type) == 0) continue;
    for (const int fill : {0xFF, 0x80, 0x7F, 0x01}) {
      SCOPED_TRACE(testing::Message() << format.name << " of " << fill);
      const MatrixShape shape = {format.type, 1, format.values};
      std::vector bytes(format.bytes, static_cast<std::byte>(fill));
      // Sets the factors to about one.
      const BlockFields fields = FieldsOf(format.type);
      for (int i = 0; i < fields.halves; ++i) {
        bytes[fields.halves_offset + 2 * i + 1] =
            std::byte(i == 0 ? 0x3C : 0x38);
      }
      if (fields.bytes > 0) bytes[0] = std::byte{127};
      // Keeps the sum away from zero, whatever the fill.
      bytes[3] = std::byte{0x38};
      if (format.type == WeightType::kQ6_K) bytes[192] = std::byte{0x7F};
      if (format.values == 256) bytes[4] = std::byte{0x3F};
      if (format.type == WeightType::kIQ1_M) bytes[55] = std::byte{0x3F};
      if (fields.bytes > 0) bytes[4] = std::byte{0x3F};
      if (format.name.starts_with("NVFP4") || format.name.starts_with("INT4")) {
        bytes.back() = std::byte{0x21};
      }
      if (format.name.starts_with("NVFP4")) {
        std::fill_n(&bytes[4], format.values / 16, std::byte{0x7E});
      }
      for (const size_t rows : {3, 17}) {
        Values x(rows * shape.cols, 0.0f);
        std::fill_n(x.begin(), shape.cols, 1.0f);
        std::fill_n(x.rbegin(), shape.cols, -1.0f);
        ExpectConforms(GetParam(), kRounding, [&](TestDevice& device) {
          return Multiply(device, device.Pack(shape, bytes),
                          device.Put(x, shape.cols));
        });
      }
    }
  }
}

TEST_P(Conformance, MatMulAppliesMatricesOfMixedTypesAndBiasesToOneInput) {
  ExpectConforms(GetParam(), kRounding, [](TestDevice& device) {
    const Tensor<float> out = device.Blank(4 * 5, 33);
    std::vector<Projection> projections;
    for (int i = 0;
         const WeightType type : {WeightType::kQ4_K, WeightType::kQ8_0,
                                  WeightType::kBF16, WeightType::kQ6_K}) {
      projections.push_back({device.RandomMatrix({type, 33, 256}),
                             out.Rows(5 * i, 5),
                             i % 2 == 0 ? device.Random(1, 33).data : nullptr});
      ++i;
    }
    device.stream().MatMul(device.Random(5, 256), projections);
    return device.Get(out);
  });
}

TEST_P(Conformance, MatMulHeadsKeepsToTheStartOfEachSlice) {
  for (const MatrixShape& shape : {MatrixShape{WeightType::kBF16, 21, 10},
                                   MatrixShape{WeightType::kQ8_0, 40, 96},
                                   MatrixShape{WeightType::kQ4_K, 32, 256}}) {
    for (const int rows : {1, 19}) {
      ExpectConforms(GetParam(), kRounding, [&](TestDevice& device) {
        const std::array heads = {device.RandomMatrix(shape),
                                  device.RandomMatrix(shape),
                                  device.RandomMatrix(shape)};
        const Tensor<float> out = device.Random(rows, 3 * (shape.rows + 5));
        device.stream().MatMulHeads(device.Random(rows, 3 * (shape.cols + 6)),
                                    heads, out);
        return device.Get(out);
      });
    }
  }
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
    device.stream().RunExperts({}, x, std::span(groups).subspan(i, wave), out);
  }
  return device.Get(out);
}

TEST_P(Conformance, ExpertsMatchForFloatAndQuantisedWeights) {
  for (const WeightType type : {WeightType::kF16, WeightType::kBF16}) {
    // As below, with 256 steps.
    const bool rounds = type == WeightType::kBF16 &&
                        GetParam().bf16_inputs == Bf16Inputs::kRounded;
    ExpectConforms(GetParam(), rounds ? 1.0f / 256 : kRounding,
                   [&](TestDevice& device) {
                     return RunThreeExperts(device, type, 50, false);
                   });
  }
  for (const WeightType type : {WeightType::kQ8_0, WeightType::kQ4_K}) {
    // A last-bit difference can round an inner value to the next of its 127
    // steps, which moves an output by a step times one weight.
    ExpectConforms(GetParam(), 1.0f / 127, [&](TestDevice& device) {
      return RunThreeExperts(device, type, 256, false);
    });
  }
}

TEST_P(Conformance, TheHalvesOfAnExpertGiveTheBitsOfTheWhole) {
  for (const WeightType type : {WeightType::kF16, WeightType::kBF16,
                                WeightType::kQ8_0, WeightType::kQ4_K}) {
    TestDevice device(GetParam().make(2));
    const std::array rows = {2, 0, 1};
    const std::array inner_rows = {1, 2, 0};
    const auto matrix = [&] { return device.RandomMatrix({type, 256, 256}); };
    const ExpertWeights weights = {matrix(), matrix(), matrix()};
    const Tensor<float> x = device.Random(3, 256);
    const auto run = [&](const ExpertGroup& group, Tensor<float> from) {
      const Tensor<float> out = device.Blank(3, 256);
      device.stream().RunExperts({}, from, {&group, 1}, out);
      return out;
    };
    const Tensor<float> inner =
        run({{weights.gate, weights.up}, rows, inner_rows}, x);
    EXPECT_EQ(
        device.Get(run({{.down = weights.down}, inner_rows, rows}, inner)),
        device.Get(run({weights, rows, rows}, x)))
        << FormatOf(type).name;
  }
}

TEST_P(Conformance, ARowThatTravelledInInt8GivesTheSameProducts) {
  for (const BlockFormat& format : kBlockFormats) {
    const int block = Int8BlockValues(format.type);
    if (block == 0) continue;
    TestDevice device(GetParam().make(2));
    const int cols = SomeCols(format);
    const Matrix weights = device.RandomMatrix({format.type, 40, cols});
    const std::array scales = {1.0f, 3e-7f, 1e20f, 0.0f, 2e-31f, 1e-36f, 1.0f};
    const int rows = scales.size();
    Values values = device.Get(device.Random(rows, cols));
    for (size_t i = 0; i < values.size(); ++i) values[i] *= scales[i / cols];
    values.back() = NAN;
    const Tensor<float> x = device.Put(values, cols);
    const Tensor<float> narrow = device.Blank(rows, NarrowCols(cols, block));
    const Tensor<float> again = device.Blank(rows, cols);
    device.stream().Narrow(x, block, narrow);
    device.stream().Widen(narrow, block, again, 0);
    EXPECT_EQ(Multiply(device, weights, again.Rows(0, rows - 1)),
              Multiply(device, weights, x.Rows(0, rows - 1)))
        << format.name;
    EXPECT_TRUE(std::isnan(device.Get(again).back()));
  }
}

TEST_P(Conformance, ExpertsMatchWithBiasesForEveryActivation) {
  using enum Activation::Kind;
  for (const Activation::Kind kind :
       {kSilu, kRelu, kGelu, kClamped, kSquaredRelu, kSiluOfClamped,
        kClampedSilu}) {
    for (const bool gated : {true, false}) {
      if ((kind == kClamped || kind >= kSiluOfClamped) && !gated) continue;
      SCOPED_TRACE(testing::Message() << int{kind} << (gated ? " gated" : ""));
      ExpectConforms(GetParam(), kRounding, [&](TestDevice& device) {
        const MatrixShape inward = {WeightType::kF32, 37, 20};
        const std::array rows = {2, 0, 1};
        ExpertGroup group = {
            .weights = {.up = device.RandomMatrix(inward),
                        .down = device.RandomMatrix({inward.type, 20, 37})},
            .in_rows = rows,
            .out_rows = rows,
            .biases = {.up = device.Random(1, 37).data,
                       .down = device.Random(1, 20).data}};
        if (gated) {
          group.weights.gate = device.RandomMatrix(inward);
          group.biases.gate = device.Random(1, 37).data;
        }
        const Tensor<float> out = device.Blank(3, 20);
        device.stream().RunExperts({kind, 0.8f}, device.Random(3, 20),
                                   {&group, 1}, out);
        return device.Get(out);
      });
    }
  }
}

TEST_P(Conformance, ANanWithinAnExpertReachesItsOutput) {
  using enum Activation::Kind;
  for (const WeightType type :
       {WeightType::kF32, WeightType::kQ8_0, WeightType::kQ4_K}) {
    for (const Activation::Kind kind :
         {kSilu, kRelu, kGelu, kClamped, kSquaredRelu, kSiluOfClamped,
          kClampedSilu}) {
      for (const auto bias : {&ExpertBiases::gate, &ExpertBiases::up}) {
        TestDevice device(GetParam().make(1));
        const Matrix inward = device.RandomMatrix({WeightType::kF32, 256, 8});
        const std::array rows = {0};
        ExpertGroup group = {
            {inward, inward, device.RandomMatrix({type, 8, 256})}, rows, rows};
        Values damaged(256);
        damaged[3] = NAN;
        group.biases.*bias = device.Put(damaged, 256).data;
        const Tensor<float> out = device.Put(Values(8), 8);
        device.stream().RunExperts({kind, 0.8f}, device.Random(1, 8),
                                   {&group, 1}, out);
        EXPECT_TRUE(std::isnan(device.Get(out)[0]))
            << FormatOf(type).name << ", activation " << int{kind};
      }
    }
  }
}

TEST_P(Conformance, AnExpertWithFewRowsMayBeWiderThanTheLimit) {
  ExpectConforms(GetParam(), kRounding, [](TestDevice& device) {
    const MatrixShape inward = {WeightType::kQ8_0, 1100, 32};
    const std::array rows = {1, 0};
    const ExpertGroup group = {
        {device.RandomMatrix(inward), device.RandomMatrix(inward),
         device.RandomMatrix({WeightType::kF16, 32, 1100})},
        rows,
        rows};
    const Tensor<float> out = device.Blank(2, 32);
    device.stream().RunExperts({}, device.Random(2, 32), {&group, 1}, out);
    return device.Get(out);
  });
}

TEST_P(Conformance, AnExpertGivesTheSameBitsReadOnlyPlainAndOncePacked) {
  if (!GetParam().make(1)->packs_in_place()) return;
  std::mt19937 random(1);
  for (const BlockFormat& format : kBlockFormats) {
    SCOPED_TRACE(format.name);
    TestDevice device(GetParam().make(2));
    // One type has so many rows that they run in parts.
    const bool large = format.type == WeightType::kQ4_K;
    const int width = large ? 1024 : format.values == 1 ? 75 : 256;
    std::vector<int32_t> rows(large ? 200 : 3);
    std::iota(rows.begin(), rows.end(), 0);
    ExpertGroup packed = {{}, rows, rows};
    ExpertGroup plain = packed;
    for (const auto matrix :
         {&ExpertWeights::gate, &ExpertWeights::up, &ExpertWeights::down}) {
      MatrixShape shape = {format.type, width, 256};
      if (matrix == &ExpertWeights::down) std::swap(shape.rows, shape.cols);
      std::vector<std::byte> bytes = RandomWeights(shape, 0.1f, random);
      packed.weights.*matrix = device.Pack(shape, bytes);
      bytes.resize(shape.packed_bytes());
      bytes.insert(bytes.begin(), 4, std::byte{0});
      plain.weights.*matrix = {shape, device.Put(bytes, 1).data + 4};
    }
    const Tensor<float> x = device.Random(std::ssize(rows), 256);
    const auto run = [&](const ExpertGroup& group) {
      const Tensor<float> out = device.Blank(x.rows, 256);
      device.stream().RunExperts({}, x, {&group, 1}, out);
      return device.Get(out);
    };
    const Values expected = run(packed);
    for (const ExpertWeights::Form form :
         {ExpertWeights::kReadOnly, ExpertWeights::kPlain,
          ExpertWeights::kPacked}) {
      plain.weights.form = form;
      EXPECT_TRUE(run(plain) == expected) << int{form};
    }
  }
}

TEST_P(Conformance, ExpertsGiveTheSameBitsInWaves) {
  TestDevice together(GetParam().make(2));
  TestDevice apart(GetParam().make(2));
  EXPECT_TRUE(RunThreeExperts(together, WeightType::kQ6_K, 256, false) ==
              RunThreeExperts(apart, WeightType::kQ6_K, 256, true));
}

}  // namespace
}  // namespace amoeba
