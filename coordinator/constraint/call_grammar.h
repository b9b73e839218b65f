#ifndef AMOEBA_COORDINATOR_CONSTRAINT_CALL_GRAMMAR_H_
#define AMOEBA_COORDINATOR_CONSTRAINT_CALL_GRAMMAR_H_

#include <string>

#include "absl/status/statusor.h"
#include "coordinator/constraint/rule_book.h"
#include "coordinator/generation/form.h"

namespace amoeba {

// Adds the rules for a reply's calls to the tools of `form`, as its reply
// format spells them, and returns an expression for them. With `amid_text`,
// any text may stand around them or in their place.
absl::StatusOr<std::string> AddCalls(const ReplyForm& form, bool amid_text,
                                     RuleBook& rules);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CONSTRAINT_CALL_GRAMMAR_H_
