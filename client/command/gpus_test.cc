#include "client/command/gpus.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace amoeba::client {
namespace {

using ::testing::_;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;

constexpr int64_t kGiB = int64_t{1} << 30;
constexpr Gpu kGpus[] = {{0, 24 * kGiB}, {2, 8 * kGiB}};

TEST(ShareGpus, AFractionIsOfEachGpu) {
  EXPECT_THAT(ShareGpus(kGpus, 2, "0.5").value(),
              ElementsAre(FieldsAre(0, 12 * kGiB, 0.75, false),
                          FieldsAre(2, 4 * kGiB, 0.25, false)));
}

TEST(ShareGpus, ASizeIsForTheWholeMachine) {
  EXPECT_THAT(ShareGpus(kGpus, 3, "16GiB").value(),
              ElementsAre(FieldsAre(0, 6 * kGiB, _, true),
                          FieldsAre(2, 4 * kGiB, _, false),
                          FieldsAre(0, 6 * kGiB, _, true)));
}

TEST(ShareGpus, OnlyTheGpusInUseCount) {
  EXPECT_THAT(ShareGpus(kGpus, 1, "1").value(),
              ElementsAre(FieldsAre(0, 24 * kGiB, 1, false)));
  EXPECT_THAT(ShareGpus(kGpus, 1, "25GiB").status().message(),
              HasSubstr("only 24.0 GiB is free"));
}

}  // namespace
}  // namespace amoeba::client
