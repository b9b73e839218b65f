#ifndef AMOEBA_TESTS_NAMED_BACKEND_H_
#define AMOEBA_TESTS_NAMED_BACKEND_H_

#include <memory>
#include <string_view>

#include "kernels/cpu/backend.h"
#include "kernels/reference/backend.h"

namespace amoeba {

// "reference", "cpu", or one of the CPU back end's instruction sets.
inline std::unique_ptr<Backend> NamedBackend(std::string_view name) {
  if (name == "reference") return MakeReferenceBackend();
  return MakeCpuBackend(name == "cpu" ? CpuInstructionSets()[0] : name, 2)
      .value();
}

}  // namespace amoeba

#endif  // AMOEBA_TESTS_NAMED_BACKEND_H_
