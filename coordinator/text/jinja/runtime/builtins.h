#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_BUILTINS_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_BUILTINS_H_

#include <string_view>

#include "coordinator/text/jinja/runtime/arguments.h"

// Jinja's filters and tests, by name. Each function returns null for a name
// that it does not know.
namespace amoeba::jinja {

Builtin FindFilter(std::string_view name);
Builtin FindTest(std::string_view name);

// The filters over lists and dictionaries, which `FindFilter` includes.
Builtin FindSequenceFilter(std::string_view name);

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_BUILTINS_H_
