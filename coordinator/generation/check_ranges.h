#ifndef AMOEBA_COORDINATOR_GENERATION_CHECK_RANGES_H_
#define AMOEBA_COORDINATOR_GENERATION_CHECK_RANGES_H_

#include "absl/status/status.h"
#include "coordinator/generation/generation.h"

namespace amoeba {

// Fails, naming the field, if a number or a size is one that no model takes.
absl::Status CheckRanges(const GenerationParams& params);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GENERATION_CHECK_RANGES_H_
