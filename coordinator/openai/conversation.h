#ifndef AMOEBA_COORDINATOR_OPENAI_CONVERSATION_H_
#define AMOEBA_COORDINATOR_OPENAI_CONVERSATION_H_

#include "coordinator/api/chat_request.h"
#include "coordinator/api/request_body.h"

namespace amoeba {

// Reads the members of a Chat Completions request that reach the template.
ChatRequest ReadChat(const Field& request);

// Reads tool_choice and parallel_tool_calls, here or of the Responses API, once
// `chat` has its tools.
void ReadToolChoice(const Field& request, ChatRequest& chat);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_OPENAI_CONVERSATION_H_
