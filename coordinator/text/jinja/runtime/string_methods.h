#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_STRING_METHODS_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_STRING_METHODS_H_

#include <string_view>

#include "coordinator/text/jinja/runtime/arguments.h"
#include "coordinator/text/jinja/runtime/value.h"

namespace amoeba::jinja {

// A method of Python's `str`, or null.
Builtin FindStringMethod(std::string_view name);

// Calls a method that exists.
Value CallStringMethod(std::string_view name, const Value& self,
                       Values arguments = {});

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_STRING_METHODS_H_
