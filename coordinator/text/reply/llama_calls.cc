#include "coordinator/text/reply/llama_calls.h"

#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "coordinator/text/reply/cursor.h"
#include "coordinator/text/reply/readings.h"

namespace amoeba {
namespace {

constexpr size_t kMaxLookAhead = 512;

class PythonScanner : public Cursor {
 public:
  using Cursor::Cursor;

  CallReader::Block Calls() {
    const size_t size = text_.size();
    CallReader::Block block;
    Skip("[");
    do {
      const std::string_view name = Until("(").value_or("");
      std::string json = "{";
      const std::optional<ToolCall> call =
          Arguments(json) ? MakeCall(name, json + "}") : std::nullopt;
      if (!call) {
        block.AddOpen(name, json);
        return block;
      }
      block.calls.push_back(*call);
    } while (Skip(","));
    if (Skip("]")) {
      block.bytes = size - text_.size();
    } else {
      block.AddOpen("", "");
    }
    return block;
  }

 private:
  bool Arguments(std::string& json) {
    while (!Skip(")")) {
      const std::optional<std::string_view> key = Until("=");
      if (!key) return false;
      absl::StrAppend(&json, json.size() > 1 ? ", " : "",
                      Quote(absl::StripAsciiWhitespace(*key)), ": ");
      text_ = absl::StripLeadingAsciiWhitespace(text_);
      const size_t size = ValueSize();
      if (size == std::string_view::npos) {
        // More text changes nothing of a string but a backslash at its end.
        if (IsNext("\"") || IsNext("'"))
          json += FromPython(
              text_.substr(0, text_.find_last_not_of("\\\"' \n") + 1));
        return false;
      }
      json += FromPython(absl::StripAsciiWhitespace(
          std::exchange(text_, text_.substr(size)).substr(0, size)));
      Skip(",");
    }
    return true;
  }

  // Up to the comma or the bracket after it.
  size_t ValueSize() const {
    int depth = 0;
    char quote = 0;
    for (size_t i = 0; i < text_.size(); ++i) {
      const char c = text_[i];
      if (quote != 0) {
        i += c == '\\' ? 1 : 0;
        if (c == quote) quote = 0;
      } else if (c == '"' || c == '\'') {
        quote = c;
      } else if (depth == 0 && (c == ',' || c == ')')) {
        return i;
      } else {
        depth +=
            (c == '[' || c == '{' ? 1 : 0) - (c == ']' || c == '}' ? 1 : 0);
      }
    }
    return std::string_view::npos;
  }
};

}  // namespace

std::optional<bool> StartsLlamaCall(const Tools& tools, std::string_view text) {
  std::string start;
  for (const char c : text.substr(0, kMaxLookAhead)) {
    if (!absl::ascii_isspace(c)) start += c;
  }
  std::optional<bool> starts = false;
  for (const std::string& name : tools.names()) {
    for (const std::string& call :
         {absl::StrCat(R"({"name":")", name, "\""),
          absl::StrCat(R"({"type":"function","name":")", name, "\""),
          absl::StrCat("[", name, "(")}) {
      if (start.starts_with(call)) return true;
      if (call.starts_with(start) && text.size() < kMaxLookAhead)
        starts.reset();
    }
  }
  return starts;
}

CallReader::Block ReadPythonCalls(std::string_view text) {
  return PythonScanner(text).Calls();
}

}  // namespace amoeba
