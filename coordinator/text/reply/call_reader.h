#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_CALL_READER_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_CALL_READER_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/reply/reply_format.h"
#include "coordinator/text/reply/reply_parser.h"
#include "coordinator/text/reply/tool_schema.h"

namespace amoeba {

// Knows the grammar of one syntax's tool calls. Not thread-safe.
class CallReader {
 public:
  // The calls under one opening marker.
  struct Block {
    bool is_whole() const { return bytes > 0; }
    // For the call that the text ends in, or that goes wrong.
    void AddOpen(std::string_view name, std::string_view start_of_arguments);

    // Unless it is whole, the last has only the start of its arguments.
    std::vector<ToolCall> calls;
    size_t bytes = 0;
  };

  // `tools_json` outlives the reader.
  CallReader(CallSyntax syntax, std::string_view tools_json);

  // A block starts with one of these. There are none for harmony.
  const std::vector<std::string_view>& openers() const { return openers_; }
  // A block is whole once one of these has followed, unless that is in a value.
  const std::vector<std::string_view>& closers() const { return closers_; }

  // Markup that says nothing.
  const std::vector<std::string_view>& fillers() const { return fillers_; }

  // False if `text`, which starts with an opener, only mentions that. Nothing
  // if it is too early to say.
  std::optional<bool> MayBeBlock(std::string_view text) const;

  // The block at the start of `text`, if it can be read. Only if the text
  // `is_all` that can belong to it, a value's closing tag may be missing.
  std::optional<Block> Read(std::string_view text, bool is_all) const;
  // Its calls as far as they have come. The last never has its closing brace.
  std::vector<ToolCall> Preview(std::string_view text) const;

 private:
  Block Scan(std::string_view text, bool is_all) const;

  CallSyntax syntax_;
  Tools tools_;
  std::vector<std::string_view> openers_;
  std::vector<std::string_view> closers_;
  std::vector<std::string_view> fillers_;
};

// The call, if `name` can be a tool's and `arguments` is a JSON object.
std::optional<ToolCall> MakeCall(std::string_view name,
                                 std::string_view arguments);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_CALL_READER_H_
