#ifndef AMOEBA_KERNELS_CPU_MACHINE_LIMITS_H_
#define AMOEBA_KERNELS_CPU_MACHINE_LIMITS_H_

#include <string_view>

namespace amoeba::cpu {

// What no kernel can exceed, by the second.
struct MachineLimits {
  double memory_bytes = 0;
  double float_multiply_adds = 0;
  // Those of the multiplying instruction alone, with no sums or scales.
  double int8_multiply_adds = 0;
};

// Takes about a second. `instruction_set` is one of `CpuInstructionSets`.
MachineLimits MeasureMachineLimits(std::string_view instruction_set,
                                   int threads);

}  // namespace amoeba::cpu

#endif  // AMOEBA_KERNELS_CPU_MACHINE_LIMITS_H_
