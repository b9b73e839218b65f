#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_SHADOWING_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_SHADOWING_H_

#include "coordinator/text/jinja/syntax.h"

namespace amoeba::jinja {

// Jinja decides where each name lives when it compiles. A name whose first
// mention in a scope is a plain assignment is that scope's own from the start,
// so loops and macros that run before the assignment find it undefined, even if
// the caller passed a variable of that name. This makes such scopes begin by
// undefining the name, after which plain look-up gives the same results.
void ShadowLateAssignments(Body& body);

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_SHADOWING_H_
