#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_JSON_CALLS_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_JSON_CALLS_H_

#include <string_view>

#include "coordinator/text/reply/call_reader.h"

namespace amoeba {

inline constexpr std::string_view kQwenOpen = "<tool_call>";
inline constexpr std::string_view kQwenClose = "</tool_call>";
inline constexpr std::string_view kGraniteOpen = "<|tool_call|>";
inline constexpr std::string_view kMistralOpen = "[TOOL_CALLS]";
inline constexpr std::string_view kDeepSeekOpen = "<｜tool▁calls▁begin｜>";
inline constexpr std::string_view kDeepSeekClose = "<｜tool▁calls▁end｜>";
inline constexpr std::string_view kKimiOpen = "<|tool_calls_section_begin|>";
inline constexpr std::string_view kKimiClose = "<|tool_calls_section_end|>";
inline constexpr std::string_view kNemotronOpen = "<TOOLCALL>";
inline constexpr std::string_view kNemotronClose = "</TOOLCALL>";

// Reads a block whose arguments are JSON. They are passed on as they were
// written, so that numbers keep their digits.
CallReader::Block ReadJsonCalls(CallSyntax syntax, std::string_view text);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_JSON_CALLS_H_
