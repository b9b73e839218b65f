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
};

using Prompt = std::variant<std::string, Chat, std::vector<int32_t>>;

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_PROMPT_PROMPT_H_
