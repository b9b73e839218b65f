#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_GEMMA_CALLS_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_GEMMA_CALLS_H_

#include <string_view>

#include "coordinator/text/reply/call_reader.h"

namespace amoeba {

inline constexpr std::string_view kGemmaOpen = "<|tool_call>";
inline constexpr std::string_view kGemmaClose = "<tool_call|>";

// Reads a call of Gemma 4. Its arguments are like JSON, but keys are
// bare, and a string stands unescaped between two special tokens.
CallReader::Block ReadGemmaCall(std::string_view text);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_GEMMA_CALLS_H_
