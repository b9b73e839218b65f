#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_PARSER_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_PARSER_H_

#include <string_view>

#include "coordinator/text/jinja/syntax.h"

namespace amoeba::jinja {

// Throws `Error` on whatever Jinja would refuse to compile.
Body ParseTemplate(std::string_view source);

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_PARSER_H_
