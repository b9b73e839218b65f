#ifndef AMOEBA_WORKER_CHECK_KERNEL_CHECK_H_
#define AMOEBA_WORKER_CHECK_KERNEL_CHECK_H_

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// Tries each kind of kernel that `spec` uses on `gpu`, on small random inputs
// whose answers `judge` works out. An error names the first op that is wrong.
// It finds broken kernels, drivers and devices, not errors in the last bits.
absl::Status CheckKernels(const ModelSpec& spec, Backend& gpu, Backend& judge);

// Fails unless `cpu` gives the very bits of `gpu` for the kinds of quantised
// expert that `spec` has.
absl::Status CheckStandIn(const ModelSpec& spec, Backend& gpu, Backend& cpu);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_CHECK_KERNEL_CHECK_H_
