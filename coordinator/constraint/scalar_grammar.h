#ifndef AMOEBA_COORDINATOR_CONSTRAINT_SCALAR_GRAMMAR_H_
#define AMOEBA_COORDINATOR_CONSTRAINT_SCALAR_GRAMMAR_H_

#include <optional>
#include <string>

#include "coordinator/constraint/notation.h"
#include "coordinator/constraint/pattern.h"
#include "coordinator/constraint/rule_book.h"
#include "coordinator/constraint/shape_finder.h"

namespace amoeba {

// Each gives nothing if `shape`, which has no list of values, has none at all,
// or if it leaves a fault with `finder`.

std::optional<std::string> NumberGrammar(const Shape& shape,
                                         ShapeFinder& finder, RuleBook& rules);
std::optional<std::string> StringGrammar(const Shape& shape,
                                         const Notation& notation,
                                         ShapeFinder& finder, RuleBook& rules);
std::optional<Pattern> StringPattern(const Shape& shape, ShapeFinder& finder);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CONSTRAINT_SCALAR_GRAMMAR_H_
