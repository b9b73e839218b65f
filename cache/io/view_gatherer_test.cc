#include "cache/io/view_gatherer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <random>
#include <vector>

#include "base/half.h"
#include "kernels/block_decode.h"
#include "kernels/random_weights.h"
#include "model/spec/weight_views.h"

namespace amoeba {
namespace {

using Values = std::vector<std::vector<float>>;

constexpr int64_t kSlack = 7;

// A matrix in a file, and the values that it stands for.
struct Example {
  std::vector<std::byte> file;
  WeightRef weights;
  Values values;
};

Values Decode(const MatrixShape& shape, const std::byte* bytes) {
  Values values(shape.rows, std::vector<float>(shape.cols));
  for (int row = 0; row < shape.rows; ++row) {
    DecodeBlocks(shape.type, bytes + row * shape.row_bytes(), values[row]);
  }
  return values;
}

Example RandomExample(WeightType type, int rows, std::mt19937& random) {
  const MatrixShape shape = {type, rows, 256};
  Example example = {RandomWeights(shape, 1, random), {.shape = shape}};
  example.values = Decode(shape, example.file.data());
  if (type != WeightType::kFP8) return example;

  const Plane plane = {0, int64_t{rows} * shape.cols, 8,
                       static_cast<int>(1 + random() % 40)};
  const MatrixShape scales_shape = {WeightType::kF32,
                                    CeilDiv(rows, plane.line_rows), 2};
  const std::vector<std::byte> bytes = RandomWeights(scales_shape, 1, random);
  const Values scales = Decode(scales_shape, bytes.data());
  example.file.clear();
  for (int row = 0; row < rows; ++row) {
    for (int col = 0; col < shape.cols; ++col) {
      const auto code = static_cast<uint8_t>(random() % 0x7F);
      example.file.push_back(std::byte{code});
      example.values[row][col] =
          Fp8ToFloat(code) * scales[row / plane.line_rows][col / 128];
    }
  }
  example.file.insert(example.file.end(), bytes.begin(), bytes.end());
  example.weights.view = std::make_shared<WeightView>(
      WeightView{shape, QuantParts{.scale_cols = 128,
                                   .widened = WeightType::kF16,
                                   .values = {.line_bytes = shape.cols},
                                   .scales = plane}});
  return example;
}

void SliceAtRandom(int step, std::mt19937& random, Example& example) {
  const int rows = example.weights.shape.rows;
  const auto first = static_cast<int>(random() % (rows / 3 + 1));
  const int count = std::max(1, (rows - first) / step - first % 2);
  example.weights = SliceRows(example.weights, first, count, step);
  for (int row = 0; row < count; ++row) {
    example.values[row] = example.values[first + row * step];
  }
  example.values.resize(count);
}

void TransposeBoth(Example& example) {
  const bool rounds = FormatOf(example.weights.shape.type).values > 1;
  example.weights = Transpose(example.weights);
  Values columns(example.weights.shape.rows);
  for (const std::vector<float>& row : example.values) {
    for (size_t col = 0; col < row.size(); ++col) {
      columns[col].push_back(rounds ? HalfToFloat(FloatToHalf(row[col]))
                                    : row[col]);
    }
  }
  example.values = columns;
}

// Reads as the file reader may at worst: it fills all the slack with rubbish.
Values Gather(const Example& example, int64_t read_bytes) {
  const ViewGatherer gatherer(example.weights, read_bytes, kSlack);
  std::vector<std::byte> staging(gatherer.staging_bytes());
  const auto read = [&](int /*file*/, int64_t offset, int64_t bytes,
                        std::byte* buffer) -> absl::StatusOr<const std::byte*> {
    if (offset + bytes > std::ssize(example.file) ||
        buffer + bytes + kSlack > staging.data() + staging.size()) {
      return absl::OutOfRangeError("beyond the file or the staging buffer");
    }
    std::fill_n(buffer, bytes + kSlack, std::byte{0xFF});
    std::copy_n(&example.file[offset], bytes, buffer + 3);
    return buffer + 3;
  };
  Values values;
  MatrixShape piece = example.weights.shape;
  for (int row = 0; row < example.weights.shape.rows; row += piece.rows) {
    EXPECT_EQ(row % kPackRows, 0);
    piece.rows =
        std::min(gatherer.piece_rows(), example.weights.shape.rows - row);
    EXPECT_EQ(gatherer.Gather(row, piece.rows, staging, read),
              absl::OkStatus());
    const Values more = Decode(piece, staging.data());
    values.insert(values.end(), more.begin(), more.end());
  }
  return values;
}

TEST(ViewGathererTest, ChainsOfSlicesAndTransposesGiveTheirValues) {
  using enum WeightType;
  std::mt19937 random(1);
  for (int trial = 0; trial < 48; ++trial) {
    for (const WeightType type : {kF32, kBF16, kQ4_K, kFP8}) {
      Example example =
          RandomExample(type, static_cast<int>(12 + random() % 130), random);
      for (int i = 0; i < trial % 3; ++i) {
        SliceAtRandom(1, random, example);
        TransposeBoth(example);
      }
      SliceAtRandom(2, random, example);
      SliceAtRandom(1 + trial % 2, random, example);
      ASSERT_TRUE(Gather(example, int64_t{100} << trial / 6) == example.values)
          << FormatOf(type).name << " in trial " << trial;
    }
  }
}

TEST(ViewGathererTest, PicksRowsInAnyOrder) {
  std::mt19937 random(1);
  for (const WeightType type :
       {WeightType::kBF16, WeightType::kQ4_K, WeightType::kFP8}) {
    for (int trial = 0; trial < 12; ++trial) {
      Example example = RandomExample(type, 150, random);
      SliceAtRandom(1 + trial % 2, random, example);
      std::vector<int32_t> rows;
      Values picked;
      while (rows.size() < 90) {
        const size_t next =
            rows.empty() || random() % 9 == 0 ? random() : rows.back() + 1;
        rows.push_back(static_cast<int32_t>(next % example.values.size()));
        picked.push_back(example.values[rows.back()]);
      }
      example.weights = PickRows(example.weights, rows);
      ASSERT_TRUE(Gather(example, int64_t{100} << trial) == picked)
          << FormatOf(type).name << " in trial " << trial;
    }
  }
}

TEST(ViewGathererTest, TakesEveryNthValueOfATable) {
  std::mt19937 random(1);
  Example example = RandomExample(WeightType::kBF16, 3, random);
  example.weights = EveryNthValue(SliceRows(example.weights, 2, 1), 1, 2);
  std::vector<float> odd;
  for (int i = 1; i < 256; i += 2) odd.push_back(example.values[2][i]);
  EXPECT_EQ(Gather(example, 100), Values{odd});
}

}  // namespace
}  // namespace amoeba
