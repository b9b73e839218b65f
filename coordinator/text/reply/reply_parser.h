#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_REPLY_PARSER_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_REPLY_PARSER_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/reply/reply_format.h"

namespace amoeba {

// A longer call is content.
inline constexpr size_t kMaxToolCallBytes = size_t{1} << 20;
// After this many that cannot be read, the rest of the reply is content.
inline constexpr int kMaxMalformedCalls = 16;

// It has no id. Whoever makes one up should use nine letters and digits, since
// Mistral's templates refuse any other when the call comes back.
struct ToolCall {
  std::string name;
  std::string arguments;  // A JSON object.

  bool operator==(const ToolCall&) const = default;
};

// A part of a call, for a client that takes it as it is written. Calls come one
// after the other. One that never `ends` turned out to be malformed or was cut
// short, and its arguments then never make valid JSON.
struct CallPiece {
  std::string name;       // Only in the piece that starts a call.
  std::string arguments;  // Their next part.
  bool ends = false;
};

// A reply, or the next part of one.
struct Reply {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> tool_calls;
  std::vector<CallPiece> call_pieces;  // The same, and sooner.
  // For each byte of `content`, its offset in all that the model wrote.
  std::vector<size_t> origins;

  bool operator==(const Reply& other) const {
    return reasoning == other.reasoning && content == other.content &&
           tool_calls == other.tool_calls;
  }
};

// Splits one reply into reasoning, content and tool calls while it streams. The
// result does not depend on where the stream is cut. Not thread-safe.
//
// Only markup, and white space between it and either end of the reasoning or
// the content, is dropped. A call is among `tool_calls` only once it is whole.
// One that is malformed or cut short comes out as content.
class ReplyParser {
 public:
  // `prompt` is the rendered chat, or at least its last 64 bytes, which show
  // whether the template has opened the reasoning. `tools_json` is the chat's
  // array of tools, and outlives the parser; if it is empty, no calls are
  // looked for.
  static std::unique_ptr<ReplyParser> Create(const ReplyFormat& format,
                                             std::string_view prompt,
                                             std::string_view tools_json);

  virtual ~ReplyParser() = default;

  // Appends to `reply` all that `text` settles. `text` is the next piece of
  // what the model wrote, without its end token; see `ReplyFormat::HasMarkup`.
  // If each piece is valid UTF-8, so is all that is appended.
  virtual void Push(std::string_view text, Reply& reply) = 0;
  // Appends what was held back, at the end of the stream.
  virtual void Finish(Reply& reply) = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_REPLY_PARSER_H_
