#include "coordinator/serving/request_cost.h"

#include <algorithm>
#include <string>
#include <variant>

#include "base/json.h"

namespace amoeba {
namespace {

constexpr int64_t kSmallBodyBytes = 256 << 10;

// A text is in the parser's two buffers, which grow by doubling, in the parsed
// body, in the chat, among the template's values and in its output.
constexpr int64_t kCopiesOfText = 7;
// The same for a number or a short string, and for a list, an object or a key.
constexpr int64_t kBytesPerValue = 96;
constexpr int64_t kBytesPerNode = 256;
// A template may print each value on a line of its own, indented by its depth.
constexpr int64_t kBytesPerLevel = 12;

// For each byte of a text that is one long word.
constexpr int64_t kTokenizerBytesPerByte = 48;
// Normalizing turns some characters from U+F000 on into whole phrases.
constexpr int64_t kTokenizerBytesPerLigature = 640;

constexpr int64_t kBytesPerSequence = 2048;
// In the scheduler, in a step's plan, and as an offset in an echo.
constexpr int64_t kBytesPerQueuedToken = 16;
// One event with log-probabilities, as JSON values and as text.
constexpr int64_t kScoredEventBytes = 64 << 10;
// About what a token and a log-probability take in a reply.
constexpr int64_t kBytesPerToken = 8;
constexpr int64_t kBytesPerScore = 128;

int64_t TextBytes(const Prompt& prompt) {
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    return std::ssize(*text);
  }
  int64_t bytes = 0;
  if (const auto* chat = std::get_if<Chat>(&prompt)) {
    for (const ChatMessage& message : chat->messages) {
      bytes += std::ssize(message.extra_json) +
               (message.content ? std::ssize(*message.content) : 0);
    }
  }
  return bytes;
}

}  // namespace

Allowance::Use UseOfBody(int64_t bytes) {
  return bytes <= kSmallBodyBytes ? Allowance::Use::kRequests
                                  : Allowance::Use::kBodies;
}

// Strings count like the rest, since a call's arguments are JSON within one.
int64_t PreparingBytes(std::string_view body, int64_t longest_text) {
  int64_t values = 0;
  int64_t ligatures = 0;
  int64_t depth = 0;
  for (size_t i = 0; i < body.size(); ++i) {
    switch (body[i]) {
      case '[':
      case '{':
        depth = std::min<int64_t>(depth + 1, kMaxJsonDepth);
        values += kBytesPerNode + kBytesPerLevel * depth;
        break;
      case ']':
      case '}':
        depth = std::max<int64_t>(depth - 1, 0);
        break;
      case ':':
        values += kBytesPerNode;
        break;
      case ',':
        values += kBytesPerValue + kBytesPerLevel * depth;
        break;
      case '\xEF':
        ++ligatures;
        break;
      case '\\': {
        // An escape may spell any of the above.
        const std::string_view escape = body.substr(i + 1, 4);
        if (escape.starts_with("uf") || escape.starts_with("uF")) ++ligatures;
        if (escape == "u002" || escape == "u005" || escape == "u007") {
          values += kBytesPerNode;
        }
        break;
      }
      default:
        break;
    }
  }
  const int64_t text = std::min<int64_t>(std::ssize(body), longest_text);
  const int64_t tokenizing =
      kTokenizerBytesPerByte * text +
      kTokenizerBytesPerLigature * std::min(ligatures, text / 3);
  // By then, only the prompt and its rendered text are left of the copies.
  return values + std::max(kCopiesOfText * std::ssize(body),
                           3 * std::ssize(body) + tokenizing);
}

int64_t LongestPromptText(int max_seq_length) {
  return std::max(int64_t{64} << 10, int64_t{16} * max_seq_length);
}

int64_t LongestFreeText(int max_seq_length) {
  return std::max(int64_t{1} << 20, LongestPromptText(max_seq_length));
}

int64_t SequenceBytes(std::span<const Prompt> prompts,
                      const GenerationParams& params) {
  const int64_t each =
      kBytesPerSequence +
      2 * int64_t{sizeof(LogitBias)} * std::ssize(params.sampling.logit_bias);
  int64_t bytes = 0;
  for (const Prompt& prompt : prompts) {
    const auto* chat = std::get_if<Chat>(&prompt);
    // Each choice has a reader of tool calls, which knows their schemas.
    const int64_t tools = chat != nullptr ? std::ssize(chat->tools_json) : 0;
    bytes += params.choices * (each + 2 * tools);
  }
  for (const ToolForm& tool : params.form.tools)
    bytes += std::ssize(tool.schema);
  if (params.form.answer) {
    for (const std::string& text : params.form.answer->texts)
      bytes += std::ssize(text);
  }
  const bool scored = params.sampling.logprobs || params.prompt_logprobs;
  return bytes + (scored ? kScoredEventBytes : 0);
}

int64_t PromptBytes(std::span<const Prompt> prompts, int64_t tokens) {
  int64_t bytes = kBytesPerQueuedToken * tokens;
  // A reply's writer may keep the text, and send it back.
  for (const Prompt& prompt : prompts) bytes += 2 * TextBytes(prompt);
  return bytes;
}

int64_t EchoBytes(std::span<const Prompt> prompts) {
  int64_t bytes = 0;
  for (const Prompt& prompt : prompts) {
    if (const auto* ids = std::get_if<std::vector<int32_t>>(&prompt)) {
      bytes += kBytesPerToken * std::ssize(*ids);
    } else if (std::holds_alternative<std::string>(prompt)) {
      bytes += TextBytes(prompt);
    }
  }
  return bytes;
}

int64_t ReplyBytes(const Generation& part) {
  int64_t bytes = std::ssize(part.text) + std::ssize(part.reasoning) +
                  kBytesPerToken * (std::ssize(part.token_ids) +
                                    std::ssize(part.prompt_token_ids));
  for (const ToolCall& call : part.tool_calls)
    bytes += std::ssize(call.name) + std::ssize(call.arguments);
  for (const auto* tokens : {&part.logprobs, &part.prompt_logprobs}) {
    for (const ScoredToken& token : *tokens) {
      bytes += kBytesPerScore * (1 + std::ssize(token.alternatives));
    }
  }
  return bytes;
}

}  // namespace amoeba
