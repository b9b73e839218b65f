#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_FORMATTING_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_FORMATTING_H_

#include "coordinator/text/jinja/runtime/arguments.h"
#include "coordinator/text/jinja/runtime/value.h"

namespace amoeba::jinja {

// Python's `pattern % operand`.
Value PercentFormat(const Value& pattern, const Value& operand);

// Python's `pattern.format(...)`.
Value BraceFormat(const Value& pattern, const Arguments& arguments);

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_FORMATTING_H_
