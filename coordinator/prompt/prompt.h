// A prompt as a client gives it. proto/inference.proto explains the fields.
#ifndef AMOEBA_COORDINATOR_PROMPT_PROMPT_H_
#define AMOEBA_COORDINATOR_PROMPT_PROMPT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace amoeba {

inline constexpr int kMaxChatMessages = 10000;

struct ChatMessage {
  std::string role;
  std::optional<std::string> content;
  std::string extra_json;
};

struct Chat {
  std::vector<ChatMessage> messages;
  std::string tools_json;
  std::string template_variables_json;
  // Whether the messages are in an API's own form, with a call's arguments as
  // JSON text, and so are always translated to the template's. Otherwise that
  // happens only if the template cannot show them as they are.
  bool needs_translation = false;
};

using Prompt = std::variant<std::string, Chat, std::vector<int32_t>>;

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_PROMPT_PROMPT_H_
