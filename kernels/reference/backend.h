#ifndef AMOEBA_KERNELS_REFERENCE_BACKEND_H_
#define AMOEBA_KERNELS_REFERENCE_BACKEND_H_

#include <memory>

#include "kernels/backend.h"

namespace amoeba {

// Plain scalar code that defines each op. Weights stay as the file holds them.
std::unique_ptr<Backend> MakeReferenceBackend();

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_REFERENCE_BACKEND_H_
