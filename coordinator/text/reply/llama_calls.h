#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_LLAMA_CALLS_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_LLAMA_CALLS_H_

#include <optional>
#include <string_view>

#include "coordinator/text/reply/call_reader.h"

namespace amoeba {

// `CallReader::MayBeBlock` for Llama, which marks no call. So only JSON or
// Python that starts with the name of one of the tools is one.
std::optional<bool> StartsLlamaCall(const Tools& tools, std::string_view text);

// Reads a list of calls in Python's syntax: [f(a=1, b='x'), g()].
CallReader::Block ReadPythonCalls(std::string_view text);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_LLAMA_CALLS_H_
