#include "coordinator/text/reply/call_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "coordinator/text/reply/cursor.h"
#include "coordinator/text/reply/gemma_calls.h"
#include "coordinator/text/reply/nested_calls.h"
#include "coordinator/text/reply/xml_calls.h"

namespace amoeba {
namespace {

constexpr std::string_view kQwenOpen = "<tool_call>";
constexpr std::string_view kQwenClose = "</tool_call>";
constexpr std::string_view kQwenFunction = "<function=";
constexpr std::string_view kGraniteOpen = "<|tool_call|>";
constexpr std::string_view kMistralOpen = "[TOOL_CALLS]";
constexpr std::string_view kDeepSeekOpen = "<｜tool▁calls▁begin｜>";
constexpr std::string_view kDeepSeekClose = "<｜tool▁calls▁end｜>";
constexpr std::string_view kKimiOpen = "<|tool_calls_section_begin|>";
constexpr std::string_view kKimiClose = "<|tool_calls_section_end|>";

std::optional<std::string> Unquote(std::string_view json) {
  const absl::StatusOr<Json> value = ParseJson(json, "");
  if (!value.ok() || !value->is_string()) return std::nullopt;
  return value->get<std::string>();
}

// Reads calls with JSON arguments off the front of a text. These are passed on
// as they were written, so that numbers keep their digits. After a rule has
// returned false, the scanner is of no more use.
class CallScanner : public Cursor {
 public:
  using Cursor::Cursor;

  std::vector<ToolCall>& calls() { return calls_; }

  bool Hermes() {
    if (!Skip(kQwenOpen)) return false;
    do {
      if (!JsonCalls()) return false;
    } while (IsNext("{"));
    return Close(kQwenClose) || IsNext(kQwenOpen);
  }

  bool Granite() {
    if (!Skip(kGraniteOpen) && !Skip(kQwenOpen)) return false;
    const bool is_list = IsNext("[");
    return JsonCalls() && (Close(kQwenClose) || is_list || IsNext("<"));
  }

  bool Mistral() {
    if (!Skip(kMistralOpen)) return false;
    if (IsNext("[")) return JsonCalls();
    const std::optional<std::string_view> head = Until("[ARGS]");
    if (!head) return false;
    const size_t id = std::min(head->find("[CALL_ID]"), head->size());
    // Else it could be the head of a later call.
    if (head->find(kMistralOpen, id) != std::string_view::npos) return false;
    return Add(head->substr(0, id), JsonValue());
  }

  bool DeepSeek() {
    if (!Skip(kDeepSeekOpen)) return false;
    while (Skip("<｜tool▁call▁begin｜>")) {
      std::optional<std::string_view> name = Until("<｜tool▁sep｜>");
      // V3 and R1 have the kind of tool where V3.1 has its name.
      const bool fenced = name == "function" && !text_.starts_with('{');
      if (fenced) name = Until("```json");
      if (!name || !Add(*name, JsonValue()) || (fenced && !Skip("```")) ||
          !Skip("<｜tool▁call▁end｜>")) {
        return false;
      }
    }
    return Close(kDeepSeekClose);
  }

  bool Kimi() {
    if (!Skip(kKimiOpen)) return false;
    while (Skip("<|tool_call_begin|>")) {
      // A call's id is functions.NAME:NUMBER.
      Skip("functions.");
      const std::optional<std::string_view> id =
          Until("<|tool_call_argument_begin|>");
      if (!id || !Add(id->substr(0, id->rfind(':')), JsonValue()) ||
          !Skip("<|tool_call_end|>")) {
        return false;
      }
    }
    return Close(kKimiClose);
  }

 private:
  // Passes and returns the string, or the text in balanced brackets, that comes
  // next. Empty if there is none.
  std::string_view JsonValue() {
    text_ = absl::StripLeadingAsciiWhitespace(text_);
    int depth = 0;
    bool in_string = false;
    for (size_t i = 0; i < text_.size(); ++i) {
      const char c = text_[i];
      if (c == '"') {
        in_string = !in_string;
      } else if (in_string) {
        i += c == '\\' ? 1 : 0;
      } else if (c == '[' || c == '{') {
        ++depth;
      } else if (depth == 0) {
        break;
      } else if (c == ']' || c == '}') {
        --depth;
      }
      if (depth == 0 && !in_string) {
        return std::exchange(text_, text_.substr(i + 1)).substr(0, i + 1);
      }
    }
    return {};
  }

  // {"name": ..., "arguments": ...}
  bool JsonCall() {
    if (!Skip("{")) return false;
    std::optional<std::string> name;
    std::optional<std::string> arguments;
    do {
      const std::optional<std::string> key = Unquote(JsonValue());
      if (!key || !Skip(":")) return false;
      const std::string_view value = Skip("null") ? "{}" : JsonValue();
      if (key == "name" && !name) {
        name = Unquote(value).value_or("");
      } else if ((key == "arguments" || key == "parameters") && !arguments) {
        // Some models write the object within a string, as the OpenAI API does.
        arguments = value.starts_with('"') ? Unquote(value).value_or("")
                                           : std::string(value);
      } else if ((key != "id" && key != "type") || !Unquote(value)) {
        return false;
      }
    } while (Skip(","));
    return Skip("}") && name && Add(*name, arguments.value_or("{}"));
  }

  // One, or a list.
  bool JsonCalls() {
    if (!Skip("[")) return JsonCall();
    do {
      if (!JsonCall()) return false;
    } while (Skip(","));
    return Skip("]");
  }

  bool Add(std::string_view name, std::string_view arguments) {
    std::optional<ToolCall> call = MakeCall(name, arguments);
    if (!call) return false;
    calls_.push_back(*std::move(call));
    return true;
  }

  std::vector<ToolCall> calls_;
};

}  // namespace

CallReader::CallReader(CallSyntax syntax, std::string_view tools_json)
    : syntax_(syntax), tools_json_(tools_json) {
  switch (syntax) {
    case CallSyntax::kHermes:
    case CallSyntax::kGlm:
      openers_ = {kQwenOpen};
      closers_ = {kQwenClose};
      break;
    case CallSyntax::kQwenXml:
      openers_ = {kQwenOpen, kQwenFunction};
      closers_ = {kQwenClose};
      break;
    case CallSyntax::kGranite:
      // Granite 3.1 writes Qwen's tag, though its template asks for its own.
      openers_ = {kGraniteOpen, kQwenOpen};
      break;
    case CallSyntax::kMistral:
      openers_ = closers_ = {kMistralOpen};
      break;
    case CallSyntax::kDeepSeek:
      openers_ = {kDeepSeekOpen};
      closers_ = {kDeepSeekClose};
      break;
    case CallSyntax::kDeepSeekMarkup:
      openers_ = {"<｜DSML｜function_calls>", "<｜DSML｜tool_calls>"};
      closers_ = {"</｜DSML｜function_calls>", "</｜DSML｜tool_calls>"};
      break;
    case CallSyntax::kKimi:
      openers_ = {kKimiOpen};
      closers_ = {kKimiClose};
      break;
    case CallSyntax::kMiniMax:
      openers_ = {"<minimax:tool_call>"};
      closers_ = {"</minimax:tool_call>"};
      break;
    case CallSyntax::kNested:
      openers_ = {kNestedOpen};
      closers_ = {kNestedClose};
      break;
    case CallSyntax::kGemma:
      openers_ = {kGemmaOpen};
      closers_ = {kGemmaClose};
      break;
    case CallSyntax::kNone:
    case CallSyntax::kHarmony:
      break;
  }
}

std::optional<bool> CallReader::MayBeBlock(std::string_view text) const {
  constexpr size_t kMaxLookAhead = 64;
  // The other openers are hardly ever a part of prose.
  if (!absl::ConsumePrefix(&text, kQwenOpen)) return true;
  const std::string_view next =
      absl::StripLeadingAsciiWhitespace(text.substr(0, kMaxLookAhead));
  if (next.starts_with('{') || next.starts_with('[') ||
      next.starts_with(kQwenFunction)) {
    return true;
  }
  if (kQwenFunction.starts_with(next)) {
    return text.size() < kMaxLookAhead ? std::nullopt : std::optional(true);
  }
  return syntax_ == CallSyntax::kGlm && text.front() != ' ' &&
         (next.front() == '_' || !absl::ascii_ispunct(next.front()));
}

std::optional<CallReader::Block> CallReader::Read(std::string_view text,
                                                  bool is_all) const {
  if (syntax_ == CallSyntax::kGemma) return ReadGemmaCall(text);
  if (syntax_ == CallSyntax::kNested) return ReadNestedCalls(tools_json_, text);
  if (syntax_ == CallSyntax::kQwenXml || syntax_ == CallSyntax::kGlm ||
      syntax_ == CallSyntax::kDeepSeekMarkup ||
      syntax_ == CallSyntax::kMiniMax) {
    std::optional<Block> block =
        ReadXmlCalls(syntax_, tools_json_, text, is_all);
    if (block) return block;
  }
  CallScanner scanner(text);
  const auto scan = [&] {
    switch (syntax_) {
      case CallSyntax::kGranite:
        return scanner.Granite();
      case CallSyntax::kMistral:
        return scanner.Mistral();
      case CallSyntax::kDeepSeek:
        return scanner.DeepSeek();
      case CallSyntax::kKimi:
        return scanner.Kimi();
      default:
        // Models of the XML formats fall back on it too.
        return scanner.Hermes();
    }
  };
  if (!scan() || scanner.calls().empty()) return std::nullopt;
  return Block{std::move(scanner.calls()), text.size() - scanner.bytes_left()};
}

std::optional<ToolCall> MakeCall(std::string_view name,
                                 std::string_view arguments) {
  name = absl::StripAsciiWhitespace(name);
  arguments = absl::StripAsciiWhitespace(arguments);
  if (name.empty() || name.find_first_of(" \n<>[]{}\"") != name.npos ||
      !arguments.starts_with('{') || !ParseJson(arguments, "").ok()) {
    return std::nullopt;
  }
  return ToolCall{std::string(name), std::string(arguments)};
}

}  // namespace amoeba
