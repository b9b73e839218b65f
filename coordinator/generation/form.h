#ifndef AMOEBA_COORDINATOR_GENERATION_FORM_H_
#define AMOEBA_COORDINATOR_GENERATION_FORM_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/text/reply/reply_format.h"

namespace amoeba {

inline constexpr int kMaxFormBytes = 1 << 20;
inline constexpr int kMaxFormChoices = 4096;

// What an answer is held to.
struct AnswerForm {
  enum class Kind : uint8_t { kSchema, kRegex, kChoice, kGrammar };

  static AnswerForm AnyObject(std::string field) {
    return {Kind::kSchema, {R"({"type": "object"})"}, std::move(field)};
  }

  Kind kind = Kind::kSchema;
  std::vector<std::string> texts;  // The choices. The other kinds have one.
  std::string field;               // Where the request has it, for errors.
};

// A tool that a reply may call.
struct ToolForm {
  std::string name;
  std::string schema;  // Of its arguments.
  // If not, a schema is enforced only for a call that is required, and only if
  // it can be.
  bool strict = false;
  std::string field;
};

// What a whole reply is held to. Its reasoning is free.
struct ReplyForm {
  bool binds() const { return answer || !tools.empty(); }

  std::optional<AnswerForm> answer;
  std::vector<ToolForm> tools;  // If there are any, calls are held to them.
  bool must_call = false;
  bool one_call = false;
  // Of a chat's replies, and whether its prompt has opened the reasoning.
  ReplyFormat format;
  bool in_reasoning = false;
};

// The tokens that a grammar is matched against.
struct GrammarVocabulary {
  std::vector<std::string>
      bytes;  // By id. Empty for one that is never allowed.
  std::vector<int32_t> end_tokens;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GENERATION_FORM_H_
