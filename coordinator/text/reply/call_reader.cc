#include "coordinator/text/reply/call_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/json.h"

namespace amoeba {
namespace {

constexpr std::string_view kQwenOpen = "<tool_call>";
constexpr std::string_view kQwenClose = "</tool_call>";
constexpr std::string_view kQwenFunction = "<function=";
constexpr std::string_view kGraniteOpen = "<|tool_call|>";
constexpr std::string_view kMistralOpen = "[TOOL_CALLS]";
constexpr std::string_view kDeepSeekOpen = "<｜tool▁calls▁begin｜>";
constexpr std::string_view kDeepSeekClose = "<｜tool▁calls▁end｜>";

std::string Quote(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::optional<std::string> Unquote(std::string_view json) {
  const absl::StatusOr<Json> value = ParseJson(json, "");
  if (!value.ok() || !value->is_string()) return std::nullopt;
  return value->get<std::string>();
}

// Null if `object` is no object or lacks `key`.
const Json* Member(const Json* object, const char* key) {
  return object != nullptr && object->contains(key) ? &object->at(key)
                                                    : nullptr;
}

bool AllowsType(const Json& schema, const char* type) {
  // Iterating over a string gives that string.
  const Json* types = Member(&schema, "type");
  if (types != nullptr && std::count(types->begin(), types->end(), type) > 0) {
    return true;
  }
  for (const char* key : {"anyOf", "oneOf"}) {
    const Json* choices = Member(&schema, key);
    if (choices == nullptr) continue;
    for (const Json& choice : *choices) {
      if (AllowsType(choice, type)) return true;
    }
  }
  return false;
}

StringParametersByTool FindStringParameters(std::string_view tools_json) {
  StringParametersByTool found;
  const absl::StatusOr<Json> tools = ParseJson(tools_json, "");
  if (!tools.ok()) return found;
  for (const Json& tool : *tools) {
    const Json* function = Member(&tool, "function");
    const Json* name = Member(function, "name");
    const Json* properties =
        Member(Member(function, "parameters"), "properties");
    if (name == nullptr || !name->is_string() || properties == nullptr) {
      continue;
    }
    StringParameters& parameters = found[name->get<std::string>()];
    for (const auto& [key, schema] : properties->items()) {
      if (!AllowsType(schema, "string")) continue;
      parameters[key] = {AllowsType(schema, "null")};
    }
  }
  return found;
}

// Null if the parameter cannot be a string, or is unknown.
const StringParameter* FindParameter(const StringParametersByTool& strings,
                                     std::string_view tool,
                                     std::string_view name) {
  const auto parameters = strings.find(tool);
  if (parameters == strings.end()) return nullptr;
  const auto found = parameters->second.find(name);
  return found == parameters->second.end() ? nullptr : &found->second;
}

// Reads calls off the front of a text. Arguments are passed on as they were
// written, so that numbers keep their digits. After a rule has returned false,
// the scanner is of no more use.
class CallScanner {
 public:
  explicit CallScanner(std::string_view text) : text_(text) {}

  size_t bytes_left() const { return text_.size(); }
  std::vector<ToolCall>& calls() { return calls_; }

  bool Hermes() { return Skip(kQwenOpen) && JsonCall() && Close(kQwenClose); }

  bool Granite() {
    return (Skip(kGraniteOpen) || Skip(kQwenOpen)) && JsonCalls();
  }

  bool Mistral() {
    if (!Skip(kMistralOpen)) return false;
    if (absl::StripLeadingAsciiWhitespace(text_).starts_with('[')) {
      return JsonCalls();
    }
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

  bool DeepSeekMarkup() {
    const std::optional<std::string_view> tag =
        Skip("<") ? Until(">") : std::nullopt;
    if (!tag) return false;
    while (Skip("<｜DSML｜invoke name=\"")) {
      const std::optional<std::string_view> name = Until("\">");
      std::vector<std::string> members;
      while (Skip("<｜DSML｜parameter name=\"")) {
        const std::optional<std::string_view> key = Until("\" string=\"");
        const bool is_string = Skip("true\">");
        if (!key || (!is_string && !Skip("false\">"))) return false;
        const std::optional<std::string_view> value =
            Until("</｜DSML｜parameter>");
        if (!value || (!is_string && !ParseJson(*value, "").ok())) return false;
        members.push_back(
            absl::StrCat(Quote(*key), ": ",
                         is_string ? Quote(*value) : std::string(*value)));
      }
      if (!name || !Skip("</｜DSML｜invoke>") || !Add(*name, members)) {
        return false;
      }
    }
    return Close(absl::StrCat("</", *tag, ">"));
  }

  bool QwenXml(const StringParametersByTool& strings) {
    // Qwen3-Coder often leaves out the outer tag.
    Skip(kQwenOpen);
    const std::optional<std::string_view> name =
        Skip(kQwenFunction) ? Until(">") : std::nullopt;
    if (!name) return false;
    std::vector<std::string> members;
    while (Skip("<parameter=")) {
      const std::optional<std::string_view> key = Until(">");
      const std::optional<std::string_view> value = Until("</parameter>");
      if (!key || !value) return false;
      members.push_back(absl::StrCat(
          Quote(*key), ": ",
          XmlValue(absl::StripSuffix(absl::StripPrefix(*value, "\n"), "\n"),
                   FindParameter(strings, *name, *key))));
    }
    return Skip("</function>") && Add(*name, members) && Close(kQwenClose);
  }

 private:
  static std::string XmlValue(std::string_view text,
                              const StringParameter* string) {
    // The templates print these three as Python does.
    std::string_view literal = absl::StripAsciiWhitespace(text);
    if (literal == "True") literal = "true";
    if (literal == "False") literal = "false";
    if (literal == "None") literal = "null";
    const bool is_literal =
        string != nullptr
            ? string->nullable && literal == "null"
            : !literal.starts_with('"') && ParseJson(literal, "").ok();
    return is_literal ? std::string(literal) : Quote(text);
  }

  // Passes `word` and the white space before it, if it comes next.
  bool Skip(std::string_view word) {
    const std::string_view next = absl::StripLeadingAsciiWhitespace(text_);
    if (!next.starts_with(word)) return false;
    text_ = next.substr(word.size());
    return true;
  }

  bool Close(std::string_view marker) {
    return Skip(marker) || absl::StripLeadingAsciiWhitespace(text_).empty();
  }

  // Passes the next `word`, and returns what was before it.
  std::optional<std::string_view> Until(std::string_view word) {
    const size_t at = text_.find(word);
    if (at == std::string_view::npos) return std::nullopt;
    const std::string_view before = text_.substr(0, at);
    text_.remove_prefix(at + word.size());
    return before;
  }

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
      const std::string_view value = JsonValue();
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

  bool JsonCalls() {
    if (!Skip("[")) return false;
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

  bool Add(std::string_view name, const std::vector<std::string>& members) {
    return Add(name, absl::StrCat("{", absl::StrJoin(members, ", "), "}"));
  }

  std::string_view text_;
  std::vector<ToolCall> calls_;
};

}  // namespace

CallReader::CallReader(CallSyntax syntax, std::string_view tools_json)
    : syntax_(syntax) {
  switch (syntax) {
    case CallSyntax::kHermes:
      openers_ = {kQwenOpen};
      closers_ = {kQwenClose};
      break;
    case CallSyntax::kQwenXml:
      openers_ = {kQwenOpen, kQwenFunction};
      closers_ = {kQwenClose};
      strings_ = FindStringParameters(tools_json);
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
    case CallSyntax::kNone:
    case CallSyntax::kHarmony:
      break;
  }
}

std::optional<CallReader::Block> CallReader::Read(std::string_view text) const {
  CallScanner scanner(text);
  const auto scan = [&] {
    switch (syntax_) {
      case CallSyntax::kHermes:
        return scanner.Hermes();
      case CallSyntax::kQwenXml:
        return scanner.QwenXml(strings_);
      case CallSyntax::kGranite:
        return scanner.Granite();
      case CallSyntax::kMistral:
        return scanner.Mistral();
      case CallSyntax::kDeepSeek:
        return scanner.DeepSeek();
      case CallSyntax::kDeepSeekMarkup:
        return scanner.DeepSeekMarkup();
      default:
        return false;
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
