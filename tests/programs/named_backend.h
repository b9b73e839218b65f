#ifndef AMOEBA_TESTS_PROGRAMS_NAMED_BACKEND_H_
#define AMOEBA_TESTS_PROGRAMS_NAMED_BACKEND_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/cpu/backend.h"
#include "kernels/cuda/backend.h"
#include "kernels/reference/backend.h"

namespace amoeba {

// "reference", "cpu", one of the CPU back end's instruction sets, or "cuda":
// the first GPU or the emulation, whichever the program links. "cpu" is the
// best set that keeps inputs whole, as a reference in single precision does.
inline std::unique_ptr<Backend> NamedBackend(std::string_view name) {
  if (name == "reference") return MakeReferenceBackend();
  if (name == "cuda")
    return MakeCudaBackend(ListCudaDevices().value()[0]).value();
  std::vector<std::string> sets = CpuInstructionSets();
  std::erase_if(sets, RoundsToBf16);
  return MakeCpuBackend(name == "cpu" ? sets[0] : name, 2).value();
}

}  // namespace amoeba

#endif  // AMOEBA_TESTS_PROGRAMS_NAMED_BACKEND_H_
