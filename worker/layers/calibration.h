#ifndef AMOEBA_WORKER_LAYERS_CALIBRATION_H_
#define AMOEBA_WORKER_LAYERS_CALIBRATION_H_

#include <span>

#include "absl/status/status.h"
#include "cache/store/importance_file.h"
#include "kernels/backend.h"

namespace amoeba {

// Adds the squares of what an expert's matrices were given, once it has run on
// `x`. Only for a CPU's `stream`, whose memory is the host's.
absl::Status AddImportance(Backend& backend, Stream& stream,
                           const Activation& activation, Tensor<const float> x,
                           const ExpertGroup& group,
                           ImportanceFile::Expert sums);

// The same for a matrix that has been given all of `x`.
void AddImportance(Stream& stream, Tensor<const float> x,
                   std::span<float> sums);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_CALIBRATION_H_
