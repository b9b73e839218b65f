#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_NESTED_CALLS_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_NESTED_CALLS_H_

#include <string_view>

#include "coordinator/text/reply/call_reader.h"

namespace amoeba {

inline constexpr std::string_view kNestedOpen = "]<]minimax[>[<tool_call>";
inline constexpr std::string_view kNestedClose = "]<]minimax[>[</tool_call>";

// Reads a block of MiniMax-M3. An argument is an element named by its
// key, and the members of an array or object are elements within it. A special
// token comes before each tag, so no tag can be mistaken for text.
CallReader::Block ReadNestedCalls(const Tools& tools, std::string_view text);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_NESTED_CALLS_H_
