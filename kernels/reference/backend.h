#ifndef AMOEBA_KERNELS_REFERENCE_BACKEND_H_
#define AMOEBA_KERNELS_REFERENCE_BACKEND_H_

#include <cstdint>
#include <memory>

#include "kernels/backend.h"

namespace amoeba {

// Whether what BF16 weights multiply is first rounded to BF16.
enum class Bf16Inputs : uint8_t { kWhole, kRounded };

// Plain scalar code that defines each op. Weights stay as the file holds them.
std::unique_ptr<Backend> MakeReferenceBackend(
    Bf16Inputs bf16_inputs = Bf16Inputs::kWhole);

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_REFERENCE_BACKEND_H_
