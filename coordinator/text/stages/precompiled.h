#ifndef AMOEBA_COORDINATOR_TEXT_STAGES_PRECOMPILED_H_
#define AMOEBA_COORDINATOR_TEXT_STAGES_PRECOMPILED_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/text/stages/stages.h"

namespace amoeba {

// The normalizer that sentencepiece compiled into `charsmap`, applied as the
// `tokenizers` library applies it. Fails for a map that is unsafe to walk.
absl::StatusOr<Normalizer> PrecompiledNormalizer(std::string_view charsmap);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_STAGES_PRECOMPILED_H_
