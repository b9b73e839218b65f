#include "coordinator/text/reply/xml_calls.h"

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "coordinator/text/reply/tool_schema.h"

namespace amoeba {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr size_t kMaxNameBytes = 1024;

struct Tags {
  std::string_view block_open, block_close;  // Empty if there are none.
  std::string_view call_open, call_close;
  std::string_view argument_open, argument_close;

  // If so, a block may also hold several calls.
  bool quotes_names() const { return call_open.ends_with('"'); }
};

Tags TagsOf(CallSyntax syntax, std::string_view text) {
  if (syntax == CallSyntax::kQwenXml) {
    return {"<tool_call>", "</tool_call>", "<function=",
            "</function>", "<parameter=",  "</parameter>"};
  }
  if (syntax == CallSyntax::kGlm) {
    return {"", "", "<tool_call>", "</tool_call>", "<arg_key>", "</arg_value>"};
  }
  if (syntax == CallSyntax::kMiniMax) {
    return {"<minimax:tool_call>", "</minimax:tool_call>", "<invoke name=\"",
            "</invoke>",           "<parameter name=\"",   "</parameter>"};
  }
  const bool is_older = text.starts_with("<｜DSML｜function_calls>");
  return {is_older ? "<｜DSML｜function_calls>" : "<｜DSML｜tool_calls>",
          is_older ? "</｜DSML｜function_calls>" : "</｜DSML｜tool_calls>",
          "<｜DSML｜invoke name=\"",
          "</｜DSML｜invoke>",
          "<｜DSML｜parameter name=\"",
          "</｜DSML｜parameter>"};
}

// Passes `tag` and the white space before it, if it comes next.
bool Skip(std::string_view& text, std::string_view tag) {
  std::string_view next = absl::StripLeadingAsciiWhitespace(text);
  if (tag.empty() || !absl::ConsumePrefix(&next, tag)) return false;
  text = next;
  return true;
}

bool IsNext(std::string_view text, std::string_view tag) {
  return Skip(text, tag);
}

// Passes and returns what comes before the first of the characters `ends`.
std::string_view TakeName(std::string_view& text, std::string_view ends) {
  const size_t size = text.substr(0, kMaxNameBytes).find_first_of(ends);
  if (size == kNone) return {};
  const std::string_view name = text.substr(0, size);
  text.remove_prefix(size);
  return absl::StripAsciiWhitespace(name);
}

// The size of `text` without the indentation of a tag that follows it on a new
// line. `kNone` if that tag would be within a line.
size_t LineStart(std::string_view text) {
  const size_t last = text.find_last_not_of(" \t");
  return last != kNone && text[last] == '\n' ? last + 1 : kNone;
}

// After a rule has failed, the scanner is of no more use.
class XmlScanner {
 public:
  XmlScanner(CallSyntax syntax, const Tools& tools, std::string_view text,
             bool is_all)
      : syntax_(syntax),
        tags_(TagsOf(syntax, text)),
        tools_(tools),
        is_all_(is_all),
        text_(text) {}

  CallReader::Block ReadBlock() {
    const size_t size = text_.size();
    CallReader::Block block;
    // Qwen3-Coder often leaves out the outer tag.
    Skip(text_, tags_.block_open);
    do {
      Call call;
      std::optional<ToolCall> whole =
          ReadCall(call)
              ? MakeCall(call.name,
                         tools_.Find(call.name).ToJson(call.arguments))
              : std::nullopt;
      if (!whole) {
        block.AddOpen(call.name, tools_.Find(call.name).StartOfJson(
                                     call.arguments, call.open));
        return block;
      }
      block.calls.push_back(*std::move(whole));
    } while (tags_.quotes_names() && IsNext(text_, tags_.call_open));
    Skip(text_, tags_.block_close);
    if (IsNext(text_, tags_.argument_open)) {
      block.AddOpen("", "");
    } else {
      block.bytes = size - text_.size();
    }
    return block;
  }

 private:
  // Where a value ends, as offsets into `text_`.
  struct End {
    size_t closed = kNone;   // At its closing tag.
    size_t implied = kNone;  // If that is missing.
  };

  struct Call {
    std::string_view name;
    std::vector<RawArgument> arguments;
    std::optional<RawArgument> open;  // One whose value has no end yet.
  };

  bool ReadCall(Call& call) {
    if (!Skip(text_, tags_.call_open)) return false;
    const std::string_view name = TakeName(text_, "<>\"");
    if (tags_.quotes_names()) Skip(text_, "\"");
    if (syntax_ != CallSyntax::kGlm && !Skip(text_, ">")) return false;
    call.name = name;
    std::set<std::string_view> keys;
    while (IsNext(text_, tags_.argument_open)) {
      std::optional<RawArgument> argument = ReadHead(text_);
      // A key that comes twice may be that of another call.
      if (!argument || !keys.insert(argument->key).second) return false;
      const std::string_view rest = text_;
      if (!ReadValue(tools_.Find(name), *argument)) {
        call.open.emplace(*argument).text = SureStart(rest);
        return false;
      }
      call.arguments.push_back(*argument);
    }
    // At the end of the text, more arguments may have been cut off.
    return Skip(text_, tags_.call_close) || IsNext(text_, tags_.block_close) ||
           StartsCall(text_);
  }

  // The part of `text` that starts its value, wherever that may end.
  std::string_view SureStart(std::string_view text) const {
    constexpr size_t kLongestBrokenTag = 64;
    if (syntax_ == CallSyntax::kQwenXml) absl::ConsumePrefix(&text, "\n");
    for (size_t at = text.find('<'); at != kNone; at = text.find('<', at + 1)) {
      const auto may_start = [tail = text.substr(at)](std::string_view tag) {
        return !tag.empty() && (tail.starts_with(tag) || tag.starts_with(tail));
      };
      if (std::ranges::any_of(
              std::array{tags_.block_open, tags_.block_close, tags_.call_open,
                         tags_.call_close, tags_.argument_open,
                         tags_.argument_close},
              may_start)) {
        text = text.substr(0, at);
      }
    }
    if (const size_t at = text.rfind("</");
        at != kNone && text.size() - at < kLongestBrokenTag)
      text = text.substr(0, at);
    return absl::StripTrailingAsciiWhitespace(text);
  }

  // Passes all of an argument that comes before its value.
  std::optional<RawArgument> ReadHead(std::string_view& text) const {
    if (!Skip(text, tags_.argument_open)) return std::nullopt;
    RawArgument argument;
    std::string_view end = ">";
    if (syntax_ == CallSyntax::kQwenXml) {
      argument.key = TakeName(text, "<>\n");
    } else if (syntax_ == CallSyntax::kGlm) {
      argument.key = TakeName(text, "<");
      Skip(text, "</arg_key>");
      end = "<arg_value>";
    } else {
      argument.key = TakeName(text, "\"");
      Skip(text, "\"");
      if (Skip(text, "string=\"true\"")) argument.is_string = true;
      if (Skip(text, "string=\"false\"")) argument.is_string = false;
    }
    if (argument.key.empty() || !Skip(text, end)) return std::nullopt;
    return argument;
  }

  bool ReadValue(const ToolSchema& schema, RawArgument& argument) {
    const End end = FindEnd();
    const size_t size = end.closed != kNone ? end.closed : end.implied;
    if (size == kNone || (end.closed == kNone && !is_all_)) return false;
    std::string_view value = text_.substr(0, size);
    text_.remove_prefix(size);
    bool is_on_lines = syntax_ == CallSyntax::kQwenXml;
    if (!absl::ConsumePrefix(&text_, tags_.argument_close)) {
      if (!MayEndUnclosed(schema, value)) return false;
      value = WithoutBrokenTag(value.substr(0, LineStart(value)), argument.key);
      // Calls may have blank lines between them.
      if (StartsCall(text_)) value = absl::StripTrailingAsciiWhitespace(value);
      is_on_lines = true;
    }
    if (syntax_ == CallSyntax::kQwenXml) absl::ConsumePrefix(&value, "\n");
    argument.text = is_on_lines ? absl::StripSuffix(value, "\n") : value;
    return true;
  }

  // `text_` is what follows the value.
  bool MayEndUnclosed(const ToolSchema& schema, std::string_view value) const {
    for (const std::string_view tag :
         {tags_.argument_close, tags_.call_close, tags_.block_close}) {
      if (!tag.empty() && absl::StrContains(value, tag)) return false;
    }
    std::string_view next = text_;
    if (const auto head = ReadHead(next)) return schema.Expects(head->key);
    // A value that was cut short may have quoted a call.
    const std::string_view all = absl::StripTrailingAsciiWhitespace(text_);
    return !StartsCall(text_) || all.ends_with(tags_.call_close) ||
           (!tags_.block_close.empty() && all.ends_with(tags_.block_close));
  }

  // Drops a misspelt closing tag, such as </param> or </KEY>.
  std::string_view WithoutBrokenTag(std::string_view value,
                                    std::string_view key) const {
    const size_t at = value.rfind("</");
    if (at == kNone) return value;
    const std::string_view tag =
        absl::StripSuffix(absl::StripAsciiWhitespace(value.substr(at)), ">");
    const bool is_own =
        (tag.size() > 4 && tags_.argument_close.starts_with(tag)) ||
        (tag.substr(2) == key &&
         !absl::StrContains(value, absl::StrCat("<", key)));
    return is_own ? value.substr(0, at) : value;
  }

  End FindEnd() const {
    // Qwen's templates give each tag a line. In that layout, one within a line
    // is text.
    const bool is_on_lines =
        syntax_ == CallSyntax::kQwenXml && text_.starts_with('\n');
    End end;
    const auto imply = [&](size_t at) {
      end.implied = std::min(end.implied, at);
    };
    // Those that the value has opened.
    int arguments = 0;
    int quoted_arguments = 0;
    int calls = 0;
    bool has_call_ended = false;
    for (size_t at = text_.find('<'); at != kNone;
         at = text_.find('<', at + 1)) {
      std::string_view tail = text_.substr(at);
      const bool stands_out =
          !is_on_lines || LineStart(text_.substr(0, at)) != kNone;
      if (Skip(tail, tags_.argument_close)) {
        if (!stands_out && quoted_arguments > 0) {
          --quoted_arguments;
        } else if (arguments > 0) {
          --arguments;
        } else if (FollowsArgument(tail)) {
          return {.closed = at};
        } else if (stands_out && IsNext(tail, tags_.argument_close)) {
          return {};  // The value ends in its tag, or the tag was repeated.
        } else if (IsNext(tail, tags_.call_close)) {
          imply(at);
        }
      } else if (std::string_view rest = tail; ReadHead(rest)) {
        const bool is_tag = stands_out || rest.starts_with('\n');
        ++(is_tag ? arguments : quoted_arguments);
        if (is_tag) imply(at);
      } else if (stands_out && StartsCall(tail)) {
        if (has_call_ended) break;
        if (tail.starts_with(tags_.call_open)) ++calls;
        imply(at);
      } else if (calls > 0 && Skip(tail, tags_.call_close)) {
        --calls;
        Skip(tail, tags_.block_close);
        at = text_.size() - tail.size() - 1;
      } else if (calls == 0 && EndsCall(tail)) {
        has_call_ended = true;
        imply(at);
      }
    }
    return end;
  }

  bool StartsCall(std::string_view text) const {
    Skip(text, tags_.block_open);
    return IsNext(text, tags_.call_open);
  }

  // Whether closing tags come next that are no mere mention: both of them, or
  // one before the next call or the end.
  bool EndsCall(std::string_view text) const {
    const bool call = Skip(text, tags_.call_close);
    const bool block = Skip(text, tags_.block_close);
    return (call && block) ||
           ((call || block) &&
            (StartsCall(text) ||
             absl::StripLeadingAsciiWhitespace(text).empty()));
  }

  bool FollowsArgument(std::string_view text) const {
    return IsNext(text, tags_.argument_open) || EndsCall(text) ||
           IsNext(text, tags_.block_close) || StartsCall(text);
  }

  const CallSyntax syntax_;
  const Tags tags_;
  const Tools& tools_;
  const bool is_all_;
  std::string_view text_;
};

}  // namespace

CallReader::Block ReadXmlCalls(CallSyntax syntax, const Tools& tools,
                               std::string_view text, bool is_all) {
  return XmlScanner(syntax, tools, text, is_all).ReadBlock();
}

}  // namespace amoeba
