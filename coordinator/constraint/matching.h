#ifndef AMOEBA_COORDINATOR_CONSTRAINT_MATCHING_H_
#define AMOEBA_COORDINATOR_CONSTRAINT_MATCHING_H_

#include <xgrammar/compiler.h>

#include <functional>
#include <memory>

#include "coordinator/serving/guide.h"

namespace amoeba {

// A guide that matches on a thread of its own. A step waits a moment for its
// masks and then goes on without the sequence, so no grammar, however
// ambiguous, holds up other requests. `hold` lasts as long as the guide.
std::unique_ptr<Guide> MakeMatchingGuide(xgrammar::CompiledGrammar grammar,
                                         Allowance::Hold hold,
                                         std::function<void()> on_ready);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CONSTRAINT_MATCHING_H_
