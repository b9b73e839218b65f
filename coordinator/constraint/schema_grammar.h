#ifndef AMOEBA_COORDINATOR_CONSTRAINT_SCHEMA_GRAMMAR_H_
#define AMOEBA_COORDINATOR_CONSTRAINT_SCHEMA_GRAMMAR_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/constraint/notation.h"
#include "coordinator/constraint/rule_book.h"

namespace amoeba {

// Adds the rules for values that fit a JSON Schema, and returns the name of the
// first. With `only_objects`, other values are left out. An error's message
// follows the schema's name.
//
// XGrammar's own translation passes over keywords that it cannot enforce, and
// lets strings of bounded length break JSON. Here every text of the grammar is
// valid. Not every valid text is in it: members come in the schema's order,
// and an object with named members has no others unless its schema says what
// those are.
absl::StatusOr<std::string> AddSchema(std::string_view schema,
                                      const Notation& notation,
                                      bool only_objects, RuleBook& rules);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CONSTRAINT_SCHEMA_GRAMMAR_H_
