#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_RENDERER_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_RENDERER_H_

#include "absl/time/time.h"
#include "coordinator/text/jinja/runtime/value.h"
#include "coordinator/text/jinja/syntax.h"

namespace amoeba::jinja {

// Runs a template's statements. Throws `Error` if it raises or fails.
MarkedText RenderBody(const Body& body, Dict variables,
                      absl::Duration time_limit);

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_RENDERER_H_
