#ifndef AMOEBA_COORDINATOR_OPENAI_CONVERSATION_H_
#define AMOEBA_COORDINATOR_OPENAI_CONVERSATION_H_

#include "coordinator/generation/generation.h"
#include "coordinator/openai/request_body.h"
#include "coordinator/prompt/chat_format.h"
#include "coordinator/text/reply/reply_format.h"

namespace amoeba {

// What a chat template teaches its model.
struct ChatDialect {
  ReplyFormat reply;
};

// A model may have one template for chats with tools, and one for the others.
struct ChatDialects {
  static ChatDialects Of(const ChatFormat& format);

  const ChatDialect& For(const Chat& chat) const {
    return chat.tools_json.empty() ? without_tools : with_tools;
  }

  ChatDialect without_tools;
  ChatDialect with_tools;
};

// Reads the members of an OpenAI request that reach the template. The result is
// the same for every template: `ChatFormat` adapts it.
Chat ReadChat(const Field& request);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_OPENAI_CONVERSATION_H_
