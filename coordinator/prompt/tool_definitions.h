// Tools for templates that cannot print some of them, or print none.
#ifndef AMOEBA_COORDINATOR_PROMPT_TOOL_DEFINITIONS_H_
#define AMOEBA_COORDINATOR_PROMPT_TOOL_DEFINITIONS_H_

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/json.h"
#include "coordinator/text/marked_text.h"

namespace amoeba {

// Rewrites each of `tools` that the template fails on, in the mildest way that
// it `accepts`. Nothing is lost: a schema that has to be simplified is quoted
// in the tool's description. `accepts` gets a list of tools.
void FitTools(OrderedJson& tools,
              absl::FunctionRef<bool(const OrderedJson&)> accepts);

// The section of a system message from which DeepSeek's models learn their
// tools. `source` is the template's, which shows how the model writes a call.
absl::StatusOr<MarkedText> DescribeDeepSeekTools(const OrderedJson& tools,
                                                 std::string_view source);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_PROMPT_TOOL_DEFINITIONS_H_
