#include "coordinator/text/reply/json_calls.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/json.h"
#include "coordinator/text/reply/cursor.h"

namespace amoeba {
namespace {

std::optional<std::string> Unquote(std::string_view json) {
  const absl::StatusOr<Json> value = ParseJson(json, "");
  if (!value.ok() || !value->is_string()) return std::nullopt;
  return value->get<std::string>();
}

// Reads calls off the front of a text. After a rule has returned false, the
// scanner is of no more use.
class CallScanner : public Cursor {
 public:
  using Cursor::Cursor;

  std::vector<ToolCall>& calls() { return calls_; }
  // What there is of a call after those. It has no name if there is none.
  const ToolCall& open() const { return open_; }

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
    return AddWithArguments(head->substr(0, id));
  }

  bool DeepSeek() {
    if (!Skip(kDeepSeekOpen)) return false;
    while (Skip("<｜tool▁call▁begin｜>")) {
      std::optional<std::string_view> name = Until("<｜tool▁sep｜>");
      // V3 and R1 have the kind of tool where V3.1 has its name.
      const bool fenced = name == "function" && !text_.starts_with('{');
      if (fenced) name = Until("```json");
      if (!name || !AddWithArguments(*name) || (fenced && !Skip("```")) ||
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
      if (!id || !AddWithArguments(id->substr(0, id->rfind(':'))) ||
          !Skip("<|tool_call_end|>")) {
        return false;
      }
    }
    return Close(kKimiClose);
  }

  bool Llama() {
    do {
      if (!JsonCall()) return false;
      Skip(";");
    } while (IsNext("{"));
    return true;
  }

  bool Nemotron() {
    return Skip(kNemotronOpen) && JsonCalls() && Close(kNemotronClose);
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

  // The same for a call's arguments, which it also keeps in case the call ends
  // no further.
  std::string_view Arguments() {
    const bool is_object = IsNext("{");
    const std::string_view value = JsonValue();
    if (is_object)
      open_.arguments =
          value.empty() ? text_ : value.substr(0, value.size() - 1);
    return value;
  }

  bool AddWithArguments(std::string_view name) {
    open_.name = name;
    return Add(name, Arguments());
  }

  // {"name": ..., "arguments": ...}
  bool JsonCall() {
    if (!Skip("{")) return false;
    std::optional<std::string> name;
    std::optional<std::string> arguments;
    do {
      const std::optional<std::string> key = Unquote(JsonValue());
      if (!key || !Skip(":")) return false;
      const bool has_arguments =
          (key == "arguments" || key == "parameters") && !arguments;
      const std::string_view value = Skip("null")    ? "{}"
                                     : has_arguments ? Arguments()
                                                     : JsonValue();
      if (key == "name" && !name) {
        name = open_.name = Unquote(value).value_or("");
      } else if (has_arguments) {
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
    open_ = {};
    return true;
  }

  std::vector<ToolCall> calls_;
  ToolCall open_;
};

}  // namespace

CallReader::Block ReadJsonCalls(CallSyntax syntax, std::string_view text) {
  CallScanner scanner(text);
  const auto scan = [&] {
    switch (syntax) {
      case CallSyntax::kGranite:
        return scanner.Granite();
      case CallSyntax::kMistral:
        return scanner.Mistral();
      case CallSyntax::kDeepSeek:
        return scanner.DeepSeek();
      case CallSyntax::kKimi:
        return scanner.Kimi();
      case CallSyntax::kLlama:
        return scanner.Llama();
      case CallSyntax::kNemotron:
        return scanner.Nemotron();
      default:
        // Models of the XML formats fall back on it too.
        return scanner.Hermes();
    }
  };
  const bool is_whole = scan() && !scanner.calls().empty();
  CallReader::Block block = {std::move(scanner.calls()),
                             is_whole ? text.size() - scanner.bytes_left() : 0};
  if (!is_whole) block.AddOpen(scanner.open().name, scanner.open().arguments);
  return block;
}

}  // namespace amoeba
