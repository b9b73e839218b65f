// The expected times are worked out by hand, for a model of round numbers.
#include "worker/plan/speed_model.h"

#include <gtest/gtest.h>

namespace amoeba {
namespace {

constexpr int kWidth = 1000;
constexpr double kControl = 500e-6;
// Any matrix takes 2 seconds to read from memory, or 0.1 for each row.
constexpr OpRate kRate = {1e6, 1e7};
constexpr OpRate kFree = {1e30, 1e30};

WeightRef Square() { return {.shape = {WeightType::kF16, kWidth, kWidth}}; }

class SpeedModelTest : public testing::Test {
 protected:
  // Two layers, each with four matrices for attention and ten experts of three,
  // of which a token takes two.
  SpeedModelTest() {
    const LinearSpec linear = {Square()};
    const LayerSpec layer = {
        .mixer = AttentionSpec{.heads = 4,
                               .kv_heads = 1,
                               .head_dim = 32,
                               .query = linear,
                               .key = linear,
                               .value = linear,
                               .output = linear},
        .ffn = {.experts = {10, ExpertSpec{Square(), Square(), Square()}},
                .experts_per_token = 2}};
    spec_ = {.hidden = kWidth, .embedding = Square(), .layers = {layer, layer}};
  }

  Times Decode(int position = 0) const {
    return DecodeTimes(spec_, rates_, deployment_, position, 0);
  }
  Times Prefill(int tokens) const {
    return PrefillTimes(spec_, rates_, deployment_, tokens);
  }

  ModelSpec spec_;
  Rates rates_ = {.products = {{WeightType::kF16, kRate}},
                  .attention = kFree,
                  .disk = 1e5,
                  .disk_in_bursts = 1e5};
  Deployment deployment_ = {.step_tokens = 1000};
};

TEST_F(SpeedModelTest, ATokenReadsItsOwnExpertsAndTheHead) {
  EXPECT_NEAR(Decode().total, (2 * (4 + 6) + 1) * 2 + kControl, 1e-9);
  EXPECT_EQ(Decode().disk, 0);
}

TEST_F(SpeedModelTest, APrefillRunsTheLastFfnAndTheHeadForOneRow) {
  EXPECT_NEAR(Prefill(1000).total, (4 + 6 + 4) * 100 + 7 * 2 + kControl, 1e-6);
}

TEST_F(SpeedModelTest, DecodingWaitsForItsMisses) {
  const double compute = Decode().total;
  deployment_.cached = deployment_.in_memory = 0.5;
  deployment_.hit_rate = 0.75;
  EXPECT_NEAR(Decode().total - compute, 0.25 * 12 * (20 - 2), 1e-9);
}

TEST_F(SpeedModelTest, EachStepOfAPrefillReadsWhatIsNotCachedWhileItComputes) {
  deployment_.cached = deployment_.in_memory = 0.5;
  const Times whole = Prefill(1000);
  EXPECT_NEAR(whole.disk, 0.5 * (30 + 6) * 20, 1e-6);
  EXPECT_EQ(whole.total, whole.compute);

  deployment_.step_tokens = 125;
  const Times cut = Prefill(1000);
  EXPECT_NEAR(cut.disk, 0.5 * (8 * 30 + 6) * 20, 1e-6);
  EXPECT_NEAR(cut.total, cut.disk, 1e-6);
}

TEST_F(SpeedModelTest, TheHostServesItsShareOfAGpusMisses) {
  rates_.pcie = 1e6;
  deployment_.cached = deployment_.hit_rate = 0.2;
  deployment_.in_memory = 0.6;
  EXPECT_NEAR(Decode().pcie, 0.8 * 12 * 2, 1e-9);
  EXPECT_NEAR(Decode().disk, 0.4 * 12 * 20, 1e-9);
}

TEST_F(SpeedModelTest, AttentionGrowsWithTheContextUpToItsWindow) {
  rates_.attention = {128, 1e30};  // A second for each key.
  std::get<AttentionSpec>(spec_.layers[0].mixer).window = 10;
  EXPECT_NEAR(Decode(100).total - Decode(0).total, 9 + 100, 1e-9);
}

TEST_F(SpeedModelTest, WorkersShareOnlyTheExpertsAndPayForTheirTraffic) {
  deployment_.workers = 2;
  rates_.network = 4 * kWidth;  // A second for each row.
  const Times times = Prefill(1000);
  // Half of the first layer's experts, and one or two of the last's.
  const double least = (4 + 3 + 4) * 100 + (3 + 1) * 2;
  EXPECT_GT(times.compute, least);
  EXPECT_LT(times.compute, least + 3 * 2);
  EXPECT_NEAR(times.network, 2 * 1001, 0.001);
}

TEST_F(SpeedModelTest, AnEncoderRunsOnceAndItsKeysAreNotComputedAgain) {
  spec_.encoder = {.layers = 1};
  spec_.layers[1].cross_attention =
      std::get<AttentionSpec>(spec_.layers[1].mixer);
  const double token = (4 + 2 + 6 + 1) * 2 + kControl;
  EXPECT_NEAR(Decode(1000).total, token, 1e-9);
  EXPECT_NEAR(Prefill(1000).total, (4 + 6 + 2) * 100 + token, 1e-6);
}

}  // namespace
}  // namespace amoeba
