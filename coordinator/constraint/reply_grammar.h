#ifndef AMOEBA_COORDINATOR_CONSTRAINT_REPLY_GRAMMAR_H_
#define AMOEBA_COORDINATOR_CONSTRAINT_REPLY_GRAMMAR_H_

#include <xgrammar/grammar.h>

#include "absl/status/statusor.h"
#include "coordinator/generation/form.h"

namespace amoeba {

// The grammar of all that the model writes. An error names the request's field.
// Neither its time nor its memory is bounded.
absl::StatusOr<xgrammar::Grammar> GrammarOf(const ReplyForm& form);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CONSTRAINT_REPLY_GRAMMAR_H_
