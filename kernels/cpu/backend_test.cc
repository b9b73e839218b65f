#include "kernels/cpu/backend.h"

#include <vector>

#include "kernels/testing/conformance.h"

namespace amoeba {
namespace {

std::vector<BackendUnderTest> EveryInstructionSet() {
  std::vector<BackendUnderTest> backends;
  for (const std::string& name : CpuInstructionSets()) {
    backends.push_back(
        {name,
         [name](int threads) { return MakeCpuBackend(name, threads).value(); },
         RoundsToBf16(name) ? Bf16Inputs::kRounded : Bf16Inputs::kWhole});
  }
  return backends;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance,
                         testing::ValuesIn(EveryInstructionSet()));

TEST(CpuBackend, NamesTheInstructionSetsThatItHasWhenAskedForAnother) {
  const absl::Status status = MakeCpuBackend("sse9", 1).status();
  EXPECT_NE(status.message().find("portable"), std::string_view::npos);
}

}  // namespace
}  // namespace amoeba
