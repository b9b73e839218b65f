// What the conformance suite cannot reach: each launch shape in turn, and sizes
// that matter only to this back end.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "kernels/cuda/products/kernels.h"
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/cuda/runtime/launch_tuner.h"
#include "kernels/cuda/runtime/launcher.h"
#include "kernels/testing/conformance.h"

namespace amoeba::cuda {
namespace {

using enum WeightType;

struct Choice {
  int variant = 0;
  int most_variants = 1;  // That any launch has had.
};

class ObedientTuner final : public LaunchTuner {
 public:
  explicit ObedientTuner(Choice& choice) : choice_(choice) {}

  std::optional<int> Known(const std::string& /*work*/, int variants) override {
    choice_.most_variants = std::max(choice_.most_variants, variants);
    return choice_.variant % variants;
  }

  int Choose(const std::string& /*work*/, int /*variants*/,
             const std::function<double(int)>& /*seconds*/) override {
    ADD_FAILURE() << "an op has asked for a timing";
    return 0;
  }

 private:
  Choice& choice_;
};

class LaunchShapes : public testing::Test {
 protected:
  std::unique_ptr<Backend> MakeBackend() {
    return MakeTunedBackend(ListCudaDevices().value()[0],
                            std::make_unique<ObedientTuner>(choice_))
        .value();
  }

  void ExpectMatchesReference(const std::function<Values(TestDevice&)>& op) {
    ExpectConforms({"cuda", [&](int) { return MakeBackend(); }}, kRounding, op);
  }

  // Runs `op` in every shape, and returns the result that they share.
  Values InEveryShape(const std::function<Values()>& op) {
    choice_ = {};
    const Values first = op();
    EXPECT_GT(choice_.most_variants, 2);
    EXPECT_TRUE(
        std::ranges::all_of(first, [](float x) { return std::isfinite(x); }));
    while (++choice_.variant < choice_.most_variants) {
      EXPECT_TRUE(op() == first) << "in variant " << choice_.variant;
    }
    return first;
  }

  Choice choice_;
};

Values Multiply(TestDevice& device, const Matrix& weights, Tensor<float> x) {
  const Tensor<float> out = device.Blank(x.rows, weights.shape.rows);
  device.stream().MatMul(x, std::array{Projection{weights, out}});
  return device.Get(out);
}

// More chunks than a block has warps, the last of them short if it can be.
int LongRow(const BlockFormat& format) {
  const int chunk = Int8BlockValues(format.type) == 0 ? 64 : 256;
  return RoundUp(9 * chunk + 1, format.values);
}

TEST_F(LaunchShapes, AllGiveARowTheSameBitsForEveryType) {
  TestDevice device(MakeBackend());
  for (const BlockFormat& format : kBlockFormats) {
    SCOPED_TRACE(format.name);
    const Matrix weights =
        device.RandomMatrix({format.type, 19, LongRow(format)});
    const Tensor<float> x = device.Random(19, weights.shape.cols);
    const Values all =
        InEveryShape([&] { return Multiply(device, weights, x); });
    const Values last =
        InEveryShape([&] { return Multiply(device, weights, x.Rows(18, 1)); });
    EXPECT_TRUE(std::equal(last.rbegin(), last.rend(), all.rbegin()));
  }
}

TEST_F(LaunchShapes, LongRowsMatchTheReferenceForEveryType) {
  for (const BlockFormat& format : kBlockFormats) {
    SCOPED_TRACE(format.name);
    ExpectMatchesReference([&](TestDevice& device) {
      const Matrix weights =
          device.RandomMatrix({format.type, 17, LongRow(format)});
      return Multiply(device, weights, device.Random(2, weights.shape.cols));
    });
  }
}

// Experts of the given types for gate, up and down, with scattered rows.
class SomeExperts {
 public:
  SomeExperts(TestDevice& device, const std::vector<int>& rows, int hidden,
              int width, const std::vector<std::array<WeightType, 3>>& types)
      : device_(device), rows_(std::reduce(rows.begin(), rows.end())) {
    std::iota(rows_.rbegin(), rows_.rend(), 0);
    x_ = device.Random(static_cast<int>(rows_.size()), hidden);
    for (size_t i = 0, first = 0; i < rows.size(); first += rows[i++]) {
      const auto [gate, up, down] = types[i % types.size()];
      const auto own = std::span(rows_).subspan(first, rows[i]);
      groups_.push_back({{device.RandomMatrix({gate, width, hidden}),
                          device.RandomMatrix({up, width, hidden}),
                          device.RandomMatrix({down, hidden, width})},
                         own,
                         own,
                         {.gate = device.Random(1, width).data}});
    }
  }

  Values Run() {
    const Tensor<float> out = device_.Blank(x_.rows, x_.cols);
    device_.stream().RunExperts({}, x_, groups_, out);
    return device_.Get(out);
  }

 private:
  TestDevice& device_;
  std::vector<int32_t> rows_;
  Tensor<float> x_;
  std::vector<ExpertGroup> groups_;
};

TEST_F(LaunchShapes, AllGiveGatedExpertsTheSameBits) {
  TestDevice device(MakeBackend());
  for (const auto& rows : {std::vector{1, 67}, std::vector{1, 2, 1, 4}}) {
    SomeExperts experts(device, rows, 544, 32, {{kQ4_0, kQ8_0, kQ5_1}});
    InEveryShape([&] { return experts.Run(); });
  }
}

TEST_F(LaunchShapes, AllGiveFusedOpsTheSameBits) {
  TestDevice device(MakeBackend());
  const Tensor<float> x = device.Random(3, 2100);
  const Tensor<float> normed = device.Blank(3, x.cols);
  const Projection router = {device.RandomMatrix({kBF16, 70, x.cols}),
                             device.Blank(3, 70)};
  const ExpertChoice choice = {
      {}, nullptr, device.Blank<int32_t>(3, 5), device.Blank(3, 5)};
  InEveryShape([&] {
    device.stream().NormRoute(x, {x.data, 0.1f}, normed, router, choice);
    return device.Get(choice.weights);
  });
}

TEST_F(LaunchShapes, HalvesKeepInputsOfAnySize) {
  for (const WeightType type : {kF16, kBF16, kFP8}) {
    for (const float size : {1e-25f, 1e25f}) {
      ExpectMatchesReference([&](TestDevice& device) {
        Values x = device.Get(device.Random(2, 256));
        for (float& value : x) value *= size;
        return Multiply(device, device.RandomMatrix({type, 8, 256}),
                        device.Put(x, 256));
      });
    }
  }
}

TEST_F(LaunchShapes, ManyExpertsMayMixFormsOfInput) {
  ExpectMatchesReference([](TestDevice& device) {
    const std::vector<int> rows = {1, 0, 3, 1, 1, 2, 1, 9, 1, 1, 1, 1, 1, 1, 1};
    return SomeExperts(device, rows, 256, 20,
                       {{kQ4_K, kQ6_K, kF32},
                        {kQ4_K, kQ8_0, kF16},
                        {kBF16, kQ5_K, kF32}})
        .Run();
  });
}

TEST_F(LaunchShapes, NarrowHeadsMayOutgrowTheScratchTogether) {
  ExpectMatchesReference([](TestDevice& device) {
    constexpr int kHeads = 70;
    const std::vector heads(kHeads, device.RandomMatrix({kF16, 1, 2}));
    const Tensor<float> out = device.Blank(250, kHeads);
    device.stream().MatMulHeads(device.Random(250, 2 * kHeads), heads, out);
    return device.Get(out);
  });
}

TEST_F(LaunchShapes, TasksThatCannotBeStagedAtOnceTakeSeveralLaunches) {
  ExpectMatchesReference([](TestDevice& device) {
    constexpr int kTasks = Launcher::kMaxStagedBytes / sizeof(ProductTask) + 1;
    const Matrix weights = device.RandomMatrix({kQ4_K, 1, 256});
    const Tensor<float> biases = device.Random(kTasks, 1);
    const Tensor<float> out = device.Blank(kTasks, 1);
    std::vector<Projection> projections(kTasks);
    for (int i = 0; i < kTasks; ++i) {
      projections[i] = {weights, out.Rows(i, 1), biases.Row(i)};
    }
    device.stream().MatMul(device.Random(1, 256), projections);
    return device.Get(out);
  });
}

TEST_F(LaunchShapes, ANanInAnInputReachesOnlyItsOwnRow) {
  TestDevice device(MakeBackend());
  Values x(size_t{2} * 256, 1);
  x[100] = NAN;
  for (const WeightType type : {kBF16, kQ8_0, kQ4_K}) {
    const Values out = Multiply(device, device.RandomMatrix({type, 1, 256}),
                                device.Put(x, 256));
    EXPECT_TRUE(std::isnan(out[0]) && std::isfinite(out[1]))
        << FormatOf(type).name;
  }
}

}  // namespace
}  // namespace amoeba::cuda
