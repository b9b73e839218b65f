#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_NESTED_CALLS_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_NESTED_CALLS_H_

#include <optional>
#include <string_view>

#include "coordinator/text/reply/call_reader.h"

namespace amoeba {

inline constexpr std::string_view kNestedOpen = "]<]minimax[>[<tool_call>";
inline constexpr std::string_view kNestedClose = "]<]minimax[>[</tool_call>";

// `CallReader::Read` for MiniMax-M3. An argument is an element named by its
// key, and the members of an array or object are elements within it. A special
// token comes before each tag, so no tag can be mistaken for text.
std::optional<CallReader::Block> ReadNestedCalls(std::string_view tools_json,
                                                 std::string_view text);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_NESTED_CALLS_H_
