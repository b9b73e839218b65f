#ifndef AMOEBA_KERNELS_CPU_BACKEND_H_
#define AMOEBA_KERNELS_CPU_BACKEND_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace amoeba {

// Those of "amx", "avx512-bf16", "avx512-vnni", "avx512", "avx2", "neon-dot"
// and "portable" that this machine can run, best first. Results differ in their
// last bits between them.
std::vector<std::string> CpuInstructionSets();

// Whether it rounds the inputs of BF16 weights to BF16.
bool RoundsToBf16(std::string_view instruction_set);

// Each stream of the back end computes on `threads` threads of its own. If
// `decode_threads` is set, steps of a few rows use only so many of them.
absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(
    std::string_view instruction_set, int threads, int decode_threads = 0);

// One that reads weights as the CUDA back end packs them, and whose
// `RunExperts` gives that one's bits if they are quantised. It needs AVX2.
// Float weights meet a GPU's tensor cores, whose rounding it does not copy.
absl::StatusOr<std::unique_ptr<Backend>> MakeGpuStandIn(int threads,
                                                        bool takes_floats);

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_CPU_BACKEND_H_
