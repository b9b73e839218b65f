#include "kernels/cuda/runtime/driver_rule.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"

namespace amoeba::cuda {
namespace {

// The major compute capabilities that kernels.bzl makes machine code for.
constexpr std::array kMachineCode = {8, 9, 10, 12};

}  // namespace

absl::Status CheckDriver(const CudaDevice& device, int driver, int toolkit) {
  // Machine code runs on any driver of the same major release. But a driver
  // compiles only PTX that is no newer than itself.
  const bool compiled =
      std::ranges::count(kMachineCode, device.capability / 10) > 0;
  const int needed = compiled ? toolkit / 1000 * 1000 : toolkit;
  if (driver >= needed) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrFormat("the NVIDIA driver is for CUDA %d.%d, but on the %s this "
                      "build needs %d.%d; "
                      "update the driver, or build with an older toolkit",
                      driver / 1000, driver % 1000 / 10, device.name,
                      needed / 1000, needed % 1000 / 10));
}

}  // namespace amoeba::cuda
