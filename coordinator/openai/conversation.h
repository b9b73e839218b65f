#ifndef AMOEBA_COORDINATOR_OPENAI_CONVERSATION_H_
#define AMOEBA_COORDINATOR_OPENAI_CONVERSATION_H_

#include "coordinator/generation/generation.h"
#include "coordinator/openai/request_body.h"
#include "coordinator/prompt/chat_format.h"
#include "coordinator/text/reply/reply_format.h"

namespace amoeba {

// Templates disagree with the OpenAI API, and with each other, on how a
// conversation is spelled. This is what one of them takes and teaches.
struct ChatDialect {
  ReplyFormat reply;
  bool has_developer_role = false;  // Otherwise that is "system".
  // Of an earlier turn with tool calls.
  bool arguments_as_text = false;  // Otherwise they are an object.
  bool null_content = false;       // Otherwise no content is "".
  bool calls_in_content = false;   // The template ignores "tool_calls".
};

// A model may have one template for chats with tools, and one for the others.
struct ChatDialects {
  // Finds out by trying the templates.
  static ChatDialects Of(const ChatFormat& format);

  const ChatDialect& For(const Chat& chat) const {
    return chat.tools_json.empty() ? without_tools : with_tools;
  }

  ChatDialect without_tools;
  ChatDialect with_tools;
};

// Reads the members of an OpenAI request that reach the template.
Chat ReadChat(const Field& request, const ChatDialects& dialects);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_OPENAI_CONVERSATION_H_
