#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_CALL_READER_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_CALL_READER_H_

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/reply/reply_format.h"
#include "coordinator/text/reply/reply_parser.h"

namespace amoeba {

// What a tool's schema allows for a parameter that may be a string. Qwen's XML
// writes 7 and "7" alike, so only the schema tells them apart.
struct StringParameter {
  bool nullable = false;
};
// Those of one tool, by name.
using StringParameters = std::map<std::string, StringParameter, std::less<>>;
using StringParametersByTool =
    std::map<std::string, StringParameters, std::less<>>;

// Knows the grammar of one syntax's tool calls. Safe to use from any thread.
class CallReader {
 public:
  // The calls under one opening marker.
  struct Block {
    std::vector<ToolCall> calls;
    size_t bytes = 0;
  };

  CallReader(CallSyntax syntax, std::string_view tools_json);

  // A block starts with one of these. There are none for harmony.
  const std::vector<std::string_view>& openers() const { return openers_; }
  // A block is whole once one of these has followed, unless that is in a value.
  const std::vector<std::string_view>& closers() const { return closers_; }

  // The block at the start of `text`, if it is well formed. Its closing marker
  // may be missing at the end of `text`.
  std::optional<Block> Read(std::string_view text) const;

 private:
  CallSyntax syntax_;
  std::vector<std::string_view> openers_;
  std::vector<std::string_view> closers_;
  StringParametersByTool strings_;
};

// The call, if `name` can be a tool's and `arguments` is a JSON object.
std::optional<ToolCall> MakeCall(std::string_view name,
                                 std::string_view arguments);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_CALL_READER_H_
