#include "kernels/cuda/runtime/driver_rule.h"

#include <gmock/gmock.h>

namespace amoeba::cuda {
namespace {

TEST(CheckDriver, MachineCodeNeedsOnlyTheSameMajorRelease) {
  for (const int capability : {80, 89, 90, 100, 103, 120, 121}) {
    EXPECT_TRUE(CheckDriver({.capability = capability}, 13000, 13020).ok());
    EXPECT_FALSE(CheckDriver({.capability = capability}, 12090, 13020).ok());
  }
}

TEST(CheckDriver, PtxNeedsADriverAsNewAsTheToolkit) {
  const CudaDevice device = {.name = "Thor", .capability = 110};
  EXPECT_TRUE(CheckDriver(device, 13020, 13020).ok());
  EXPECT_THAT(
      CheckDriver(device, 13010, 13020).message(),
      testing::HasSubstr("CUDA 13.1, but on the Thor this build needs 13.2"));
}

}  // namespace
}  // namespace amoeba::cuda
